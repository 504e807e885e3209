//! Adds up the gradients of each group, in the order of the batch.

use multiversion::multiversion;

use crate::Error;
use crate::check::Magnitudes;
use crate::dedup::{Id, Part};
use crate::floats::Floats;
use crate::gather::add_scaled;
use crate::gradients::Gradients;
use crate::prefetch::{prefetch_range, rows_ahead};
use crate::width::{Width, with_width};
use crate::workers::{Workers, task_rows};

/// Writes the sum of each repeated group of `part` to `sums`.
pub(crate) fn sum_repeated<K: Id>(
    part: &Part<K>,
    gradients: Gradients,
    sums: &mut Floats,
) -> Result<(), Error> {
    let sums = sums.try_open(part.repeated() * gradients.width)?;
    with_width!(gradients.width, |width| {
        copy_terms(width, gradients, &part.firsts()[..part.repeated()], sums);
        add_terms(width, gradients, part.repeats(), sums);
    });
    Ok(())
}

/// As [`sum_repeated`] for a batch without bags, but reads the gradients of all members, and returns
/// the bits of their largest magnitude.
///
/// Where many ids repeat, the processor fetches the gradients between theirs in any case.
pub(crate) fn sum_and_bound<K: Id>(
    part: &Part<K>,
    gradients: Gradients,
    sums: &mut Floats,
) -> Result<u32, Error> {
    let (width, len) = (gradients.width, part.repeated() * gradients.width);
    let room = sums.try_open(len + width)?;
    let largest = with_width!(width, |width| add_all(width, gradients, part.member_lists(), room));
    sums.open(len);
    Ok(largest)
}

/// Writes the sum of each group of `part` to `out`.
pub fn write_sums<K: Id>(workers: &Workers, part: &Part<K>, gradients: Gradients, out: &mut [f32]) {
    let (width, step) = (gradients.width, task_rows(gradients.width));
    let tasks = part.firsts().chunks(step).zip(out.chunks_mut(step * width));
    workers.for_bytes(8 * width * part.ids().len()).each(tasks, |(firsts, out)| {
        with_width!(width, |width| copy_terms(width, gradients, firsts, out));
    });
    with_width!(width, |width| add_terms(width, gradients, part.repeats(), out));
}

/// Starts each of `sums` with the term of one of `positions`.
#[multiversion(targets("x86_64+avx2"))]
fn copy_terms<W: Width>(width: W, gradients: Gradients, positions: &[u32], sums: &mut [f32]) {
    let (width, ahead) = (width.get(), rows_ahead(4 * width.get()));
    for (turn, (&at, sum)) in positions.iter().zip(sums.chunks_exact_mut(width)).enumerate() {
        if let Some(&later) = positions.get(turn + ahead) {
            gradients.prefetch(width, later);
        }
        let (share, row) = gradients.term(width, at);
        set_scaled(sum, share, row);
    }
}

/// Adds the term of each position to the sum of its group.
#[multiversion(targets("x86_64+avx2"))]
fn add_terms<W: Width>(width: W, gradients: Gradients, repeats: &[[u32; 2]], sums: &mut [f32]) {
    let (width, ahead) = (width.get(), rows_ahead(4 * width.get()));
    for (turn, &[at, group]) in repeats.iter().enumerate() {
        if let Some(&[later, group]) = repeats.get(turn + ahead) {
            gradients.prefetch(width, later);
            prefetch_range(sums.as_ptr().wrapping_add(group as usize * width), width);
        }
        let (share, row) = gradients.term(width, at);
        add_scaled(&mut sums[group as usize * width..][..width], share, row);
    }
}

/// Sums the gradients at `positions` by their `groups`, of which the last of `sums` takes all that
/// are beyond it. Returns the bits of the largest magnitude among them.
#[multiversion(targets("x86_64+avx2"))]
fn add_all<W: Width>(
    width: W,
    gradients: Gradients,
    (positions, groups): (&[u32], &[u32]),
    sums: &mut [f32],
) -> u32 {
    let (width, ahead) = (width.get(), rows_ahead(4 * width.get()));
    let (last, mut largest) = (sums.len() / width - 1, Magnitudes::default());
    let start = |group: u32| (group as usize).min(last) * width;
    // Adding a value to −0 gives that value, even if it is a zero.
    sums.fill(-0.0);
    for (turn, (&at, &group)) in positions.iter().zip(groups).enumerate() {
        if let (Some(&later), Some(&group)) =
            (positions.get(turn + ahead), groups.get(turn + ahead))
        {
            gradients.prefetch(width, later);
            prefetch_range(sums.as_ptr().wrapping_add(start(group)), width);
        }
        let row = &gradients.values[at as usize * width..][..width];
        largest.note(row);
        add_scaled(&mut sums[start(group)..][..width], 1.0, row);
    }
    largest.bits()
}

/// Points each of `sums` at the gradient of one of `positions`, or at its share of it in `spare`.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn point_at_terms<'a, W: Width>(
    width: W,
    gradients: Gradients<'a>,
    positions: &[u32],
    spare: &'a mut [f32],
    sums: &mut [&'a [f32]],
) {
    // The processor follows a dense run by itself.
    let ahead =
        if gradients.span_if_dense(positions).is_some() { positions.len() } else { sums.len() };
    let width = width.get();
    let mut spares = spare.chunks_exact_mut(width);
    for (turn, (sum, &at)) in sums.iter_mut().zip(positions).enumerate() {
        if let Some(&later) = positions.get(turn + ahead) {
            gradients.prefetch(width, later);
        }
        let share;
        (share, *sum) = gradients.term(width, at);
        if share != 1.0 {
            let spare = spares.next().expect("there is room for a block of shares");
            set_scaled(spare, share, sum);
            *sum = spare;
        }
    }
}

#[inline(always)]
fn set_scaled(sum: &mut [f32], scale: f32, row: &[f32]) {
    sum.iter_mut().zip(row).for_each(|(sum, value)| *sum = scale * value);
}
