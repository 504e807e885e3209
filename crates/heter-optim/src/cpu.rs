//! Runs a rule over a batch of rows on the CPU: vector dispatch, fixed widths and prefetch.

use bytemuck::Zeroable;
use heter_table::Row;
use heter_table::internal::Shared;

use crate::Rule;
use crate::piece::Piece;
use crate::undo::{Filled, Undo, Written};
use crate::view::{ANY_DIM, LANES, RowOfColumns, RowParts, Slices, View};

/// Rows that are requested together, and half as many from `WIDE_DIM` on.
const BURST: usize = 4;
const WIDE_DIM: usize = 32;

/// The most bytes, and the most rows, that are requested ahead of their use.
const BYTES_AHEAD: usize = 24 << 10;
const ROWS_AHEAD: usize = 64;

/// The columns of one table, shared among the threads of a step.
pub(crate) struct Columns<'a> {
    pub(crate) hyper: &'a [f32],
    pub(crate) weights: Piece<'a>,
    /// Each is as wide as the weights.
    pub(crate) per_element: &'a [Shared<'a, f32>],
    /// All per-row state, if the rule has any.
    pub(crate) per_row: Option<Shared<'a, f32>>,
    /// Is told the position of each row whose update was undone.
    pub(crate) undone: &'a dyn Fn(usize),
}

impl<'a> Columns<'a> {
    /// The weights, then each piece of per-element state.
    #[inline(always)]
    pub(crate) fn elements(&self) -> impl Iterator<Item = Piece<'a>> + Clone {
        [self.weights].into_iter().chain(self.per_element.iter().copied().map(Piece::Column))
    }

    /// How many rows before their update they are requested.
    #[inline(always)]
    pub(crate) fn rows_ahead(&self) -> usize {
        let row_bytes = self.weights.width() * size_of::<f32>() * (1 + self.per_element.len());
        (BYTES_AHEAD / row_bytes).clamp(BURST, ROWS_AHEAD)
    }

    /// The room for a row's old values: for its weights with its per-element state, and for its
    /// per-row state. Together they fill whole vectors, so that no store spans two cache lines.
    #[inline(always)]
    fn row_floats(&self) -> (usize, usize) {
        let elements = self.weights.width() * (1 + self.per_element.len());
        let state = self.per_row.map_or(0, |column| column.width());
        (elements, (elements + state).next_multiple_of(LANES) - elements)
    }

    /// Gives those of `rows` that have overflowed their `old` values. The first has the position `first`.
    ///
    /// # Safety
    /// Nothing else touches the rows.
    #[cold]
    unsafe fn undo(&self, first: usize, rows: &[Row], old: &[f32], filled: Filled) {
        let (elements, state) = self.row_floats();
        for (at, (&row, old)) in rows.iter().zip(old.chunks(elements + state)).enumerate() {
            let pieces =
                self.elements().zip(old.chunks(self.weights.width())).filter(|_| filled.elements);
            let per_row = self.per_row.map(Piece::Column);
            let pieces = pieces.chain(per_row.zip(filled.state.then(|| &old[elements..])));
            // SAFETY: the caller has the row alone, and one of its slices lives at a time.
            let now = |piece: Piece<'a>| unsafe { piece.get_mut(row, first + at) };
            if pieces.clone().any(|(piece, _)| !piece.can_hold(now(piece))) {
                pieces.for_each(|(piece, old)| now(piece).copy_from_slice(&old[..piece.width()]));
                (self.undone)(first + at);
            }
        }
    }

    /// Starts to load all that an update of `rows` changes.
    #[inline(always)]
    pub(crate) fn claim(&self, rows: &[Row]) {
        let dim = self.weights.width();
        for &row in rows {
            match self.weights {
                Piece::Column(column) => column.claim(row, dim),
                Piece::Staged { of, .. } => of.column.claim(row, dim),
            }
        }
        for column in self.per_element {
            for &row in rows {
                column.of_width(dim).claim(row, dim);
            }
        }
        if let Some(column) = self.per_row {
            for &row in rows {
                column.claim(row, 1);
            }
        }
    }
}

/// A rule with its type erased, so that a batch costs one virtual call.
pub(crate) trait Kernel: Send + Sync {
    /// Updates `rows[i]` with `grads[i]`. Further rows are only prefetched. A row that is then not
    /// finite is put back.
    ///
    /// # Safety
    /// Every row is within all the columns, and no other thread touches those being updated.
    unsafe fn update_rows(&self, columns: &Columns<'_>, rows: &[Row], grads: &[&[f32]]);

    /// Updates one row that lies in slices.
    fn update_slices(&self, row: Slices<'_, '_>);
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2")
}

impl<R: Rule> Kernel for R {
    unsafe fn update_rows(&self, columns: &Columns<'_>, rows: &[Row], grads: &[&[f32]]) {
        let (elements, state) = columns.row_floats();
        // SAFETY: the contract is this method's own, and AVX2 is used only where it is found.
        crate::undo::with_room(elements + state, |old| unsafe {
            #[cfg(target_arch = "x86_64")]
            if has_avx2() {
                self.update_rows_avx2(columns, rows, grads, old);
            } else {
                // Such a CPU is too rare to compile every fixed width a second time.
                update_rows::<R, ANY_DIM, false>(self, columns, rows, grads, old);
            }
            #[cfg(not(target_arch = "x86_64"))]
            update_rows_by_width::<R, false>(self, columns, rows, grads, old);
        });
    }

    fn update_slices(&self, row: Slices<'_, '_>) {
        #[cfg(target_arch = "x86_64")]
        if has_avx2() {
            // SAFETY: the CPU has AVX2.
            return unsafe { self.update_slices_avx2(row) };
        }
        self.update(&mut View::<_, ANY_DIM, false>(row, None));
    }
}

/// The kernels, compiled for AVX2.
///
/// A rule's `update` gets the wider vectors only by being inlined here, which must not depend on
/// its author writing `#[inline]`. The compiler inlines a function of any size that has one caller
/// in its own codegen unit. `View`'s parameters give each instance one caller, and being methods
/// of the rule's type puts these in its unit; a free function, as dispatch macros emit, is not.
#[cfg(target_arch = "x86_64")]
trait Avx2 {
    /// # Safety
    /// As [`Kernel::update_rows`], and the CPU has AVX2.
    unsafe fn update_rows_avx2(
        &self,
        columns: &Columns<'_>,
        rows: &[Row],
        grads: &[&[f32]],
        old: &mut [f32],
    );

    /// # Safety
    /// The CPU has AVX2.
    unsafe fn update_slices_avx2(&self, row: Slices<'_, '_>);
}

#[cfg(target_arch = "x86_64")]
impl<R: Rule> Avx2 for R {
    #[target_feature(enable = "avx2,bmi2")]
    unsafe fn update_rows_avx2(
        &self,
        columns: &Columns<'_>,
        rows: &[Row],
        grads: &[&[f32]],
        old: &mut [f32],
    ) {
        // SAFETY: the contract is this method's own.
        unsafe { update_rows_by_width::<R, true>(self, columns, rows, grads, old) }
    }

    #[target_feature(enable = "avx2,bmi2")]
    unsafe fn update_slices_avx2(&self, row: Slices<'_, '_>) {
        self.update(&mut View::<_, ANY_DIM, true>(row, None));
    }
}

/// # Safety
/// As [`Kernel::update_rows`].
#[inline(always)]
unsafe fn update_rows_by_width<R: Rule, const AVX2: bool>(
    rule: &R,
    columns: &Columns<'_>,
    rows: &[Row],
    grads: &[&[f32]],
    old: &mut [f32],
) {
    // SAFETY: the contract is this function's own, and each `DIM` is the columns' width.
    unsafe {
        match columns.weights.width() {
            1 => update_rows::<R, 1, AVX2>(rule, columns, rows, grads, old),
            4 => update_rows::<R, 4, AVX2>(rule, columns, rows, grads, old),
            8 => update_rows::<R, 8, AVX2>(rule, columns, rows, grads, old),
            16 => update_rows::<R, 16, AVX2>(rule, columns, rows, grads, old),
            32 => update_rows::<R, 32, AVX2>(rule, columns, rows, grads, old),
            64 => update_rows::<R, 64, AVX2>(rule, columns, rows, grads, old),
            128 => update_rows::<R, 128, AVX2>(rule, columns, rows, grads, old),
            _ => update_rows::<R, ANY_DIM, AVX2>(rule, columns, rows, grads, old),
        }
    }
}

/// # Safety
/// As [`Kernel::update_rows`], and `DIM` is [`ANY_DIM`] or the columns' width.
#[inline(always)]
unsafe fn update_rows<R: Rule, const DIM: usize, const AVX2: bool>(
    rule: &R,
    shared: &Columns<'_>,
    rows: &[Row],
    grads: &[&[f32]],
    old: &mut [f32],
) {
    let dim = if DIM == ANY_DIM { shared.weights.width() } else { DIM };
    let columns = Columns { weights: shared.weights.of_width(dim), ..*shared };
    let Columns { hyper, weights, per_element, per_row, .. } = columns;
    let distance = columns.rows_ahead();
    if grads.is_empty() {
        return columns.claim(&rows[..distance.min(rows.len())]);
    }
    let (elements, state) = columns.row_floats();
    let burst = if DIM >= WIDE_DIM { BURST / 2 } else { BURST };
    let group = old.len() / (elements + state);
    for (number, grads) in grads.chunks(group).enumerate() {
        let (first, mut filled, mut written) =
            (number * group, Filled::default(), Written::zeroed());
        let own = &rows[first..][..grads.len()];
        let updates = own.iter().zip(grads).zip(old.chunks_exact_mut(elements + state));
        for (at, ((&row, grads), old)) in (first..).zip(updates) {
            // A prefetch holds up the instructions behind it until its address is translated. In a
            // short run of their own, several are translated at once.
            if at.is_multiple_of(burst)
                && let Some(ahead) = rows.get(at + distance..at + distance + burst)
            {
                columns.claim(ahead);
            }
            // SAFETY: the row is within the columns, whose widths these are, and is this thread's.
            let parts = unsafe {
                RowParts {
                    hyper,
                    weights: &mut weights.get_mut(row, at)[..dim],
                    grads: &grads[..dim],
                    per_element: RowOfColumns::new(per_element, row),
                    per_row: per_row.map_or(&mut [], |column| column.get_mut(row)),
                }
            };
            let (elements, state) = old.split_at_mut(elements);
            let undo = Undo { elements, state, filled: Filled::default(), written };
            let mut view = View::<_, DIM, AVX2>(parts, Some(undo));
            rule.update(&mut view);
            (filled, written) =
                view.1.map_or((filled, written), |undo| (undo.filled, undo.written));
        }
        // SAFETY: the rows are this thread's.
        unsafe {
            if !written.is_finite() || weights.has_left_range(first..first + own.len()) {
                shared.undo(first, own, old, filled);
            }
        }
    }
}
