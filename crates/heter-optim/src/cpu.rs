//! Runs a rule over a batch of rows on the CPU: vector dispatch, fixed widths and prefetch.

use heter_table::Row;
use heter_table::internal::Shared;
use smallvec::SmallVec;

use crate::Rule;
use crate::view::{ANY_DIM, LANES, RowOfColumns, RowParts, Slices, View};

/// Rows that are requested together.
const BURST: usize = 4;

/// The most bytes, and the most rows, that are requested ahead of their use.
const BYTES_AHEAD: usize = 24 << 10;
const ROWS_AHEAD: usize = 64;

/// The columns of one table, shared among the threads of a step.
pub(crate) struct Columns<'a> {
    pub(crate) hyper: &'a [f32],
    pub(crate) weights: Shared<'a, f32>,
    /// Each is as wide as the weights.
    pub(crate) per_element: &'a [Shared<'a, f32>],
    /// All per-row state, if the rule has any.
    pub(crate) per_row: Option<Shared<'a, f32>>,
    /// Is told the position of each row whose update was undone.
    pub(crate) undone: &'a dyn Fn(usize),
}

impl Columns<'_> {
    /// Calls `visit` on the weights and each piece of state of `row`, with its place in `copy`.
    ///
    /// # Safety
    /// Nothing else touches the row.
    #[inline(always)]
    unsafe fn pieces(
        &self,
        row: Row,
        copy: &mut [f32],
        mut visit: impl FnMut(&mut [f32], &mut [f32]),
    ) {
        let dim = self.weights.width();
        let (own, mut rest) = copy.split_at_mut(dim);
        // SAFETY: the caller has the row alone.
        unsafe {
            visit(self.weights.get_mut(row), own);
            for column in self.per_element {
                let own;
                (own, rest) = rest.split_at_mut(dim);
                visit(column.of_width(dim).get_mut(row), own);
            }
            if let Some(column) = self.per_row {
                visit(column.get_mut(row), rest);
            }
        }
    }

    /// Starts to load all that an update of `rows` changes.
    #[inline(always)]
    fn claim(&self, rows: &[Row]) {
        let dim = self.weights.width();
        for &row in rows {
            self.weights.claim(row, dim);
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

/// The largest magnitudes that were seen, as bits. Those of NaN lie above those of infinity.
#[derive(Default)]
struct Largest {
    lanes: [u32; LANES],
    rest: u32,
}

impl Largest {
    #[inline(always)]
    fn raise(&mut self, values: &[f32]) {
        let magnitude = |value: &f32| value.to_bits() & !(1 << 31);
        let (vectors, rest) = values.as_chunks::<LANES>();
        for vector in vectors {
            self.lanes = std::array::from_fn(|lane| self.lanes[lane].max(magnitude(&vector[lane])));
        }
        self.rest = rest.iter().map(magnitude).fold(self.rest, u32::max);
    }

    #[inline(always)]
    fn is_finite(&self) -> bool {
        self.lanes.iter().fold(self.rest, |all, &lane| all.max(lane)) < f32::INFINITY.to_bits()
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

impl<R: Rule> Kernel for R {
    unsafe fn update_rows(&self, columns: &Columns<'_>, rows: &[Row], grads: &[&[f32]]) {
        // SAFETY: the contract is this method's own, and AVX2 is used only where it is found.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
                self.update_rows_avx2(columns, rows, grads);
            } else {
                // Such a CPU is too rare to compile every fixed width a second time.
                update_rows::<R, ANY_DIM, false>(self, columns, rows, grads);
            }
            #[cfg(not(target_arch = "x86_64"))]
            update_rows_by_width::<R, false>(self, columns, rows, grads);
        }
    }

    fn update_slices(&self, row: Slices<'_, '_>) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            // SAFETY: the CPU has AVX2.
            return unsafe { self.update_slices_avx2(row) };
        }
        self.update(&mut View::<_, ANY_DIM, false>(row));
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
    unsafe fn update_rows_avx2(&self, columns: &Columns<'_>, rows: &[Row], grads: &[&[f32]]);

    /// # Safety
    /// The CPU has AVX2.
    unsafe fn update_slices_avx2(&self, row: Slices<'_, '_>);
}

#[cfg(target_arch = "x86_64")]
impl<R: Rule> Avx2 for R {
    #[target_feature(enable = "avx2,bmi2")]
    unsafe fn update_rows_avx2(&self, columns: &Columns<'_>, rows: &[Row], grads: &[&[f32]]) {
        // SAFETY: the contract is this method's own.
        unsafe { update_rows_by_width::<R, true>(self, columns, rows, grads) }
    }

    #[target_feature(enable = "avx2,bmi2")]
    unsafe fn update_slices_avx2(&self, row: Slices<'_, '_>) {
        self.update(&mut View::<_, ANY_DIM, true>(row));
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
) {
    // SAFETY: the contract is this function's own, and each `DIM` is the columns' width.
    unsafe {
        match columns.weights.width() {
            1 => update_rows::<R, 1, AVX2>(rule, columns, rows, grads),
            4 => update_rows::<R, 4, AVX2>(rule, columns, rows, grads),
            8 => update_rows::<R, 8, AVX2>(rule, columns, rows, grads),
            16 => update_rows::<R, 16, AVX2>(rule, columns, rows, grads),
            32 => update_rows::<R, 32, AVX2>(rule, columns, rows, grads),
            64 => update_rows::<R, 64, AVX2>(rule, columns, rows, grads),
            128 => update_rows::<R, 128, AVX2>(rule, columns, rows, grads),
            _ => update_rows::<R, ANY_DIM, AVX2>(rule, columns, rows, grads),
        }
    }
}

/// # Safety
/// As [`Kernel::update_rows`], and `DIM` is [`ANY_DIM`] or the columns' width.
#[inline(always)]
unsafe fn update_rows<R: Rule, const DIM: usize, const AVX2: bool>(
    rule: &R,
    columns: &Columns<'_>,
    rows: &[Row],
    grads: &[&[f32]],
) {
    let dim = if DIM == ANY_DIM { columns.weights.width() } else { DIM };
    let columns = Columns { weights: columns.weights.of_width(dim), ..*columns };
    let Columns { hyper, weights, per_element, per_row, undone } = columns;
    let row_bytes = dim * size_of::<f32>() * (1 + per_element.len());
    let distance = (BYTES_AHEAD / row_bytes).clamp(BURST, ROWS_AHEAD);
    if grads.is_empty() {
        return columns.claim(&rows[..distance.min(rows.len())]);
    }
    let floats = dim * (1 + per_element.len()) + per_row.map_or(0, |column| column.width());
    let old = &mut SmallVec::<[f32; 512]>::from_elem(0.0, floats)[..];
    for (at, (&row, grads)) in rows.iter().zip(grads).enumerate() {
        // A prefetch holds up the instructions behind it until its address is translated. In a
        // short run of their own, several are translated at once.
        if at.is_multiple_of(BURST)
            && let Some(ahead) = rows.get(at + distance..).and_then(<[Row]>::first_chunk::<BURST>)
        {
            columns.claim(ahead);
        }
        // SAFETY: the row is this thread's.
        unsafe { columns.pieces(row, old, |values, old| old.copy_from_slice(values)) };
        // SAFETY: the row is within the columns, whose widths these are, and is this thread's.
        let parts = unsafe {
            RowParts {
                hyper,
                weights: std::slice::from_raw_parts_mut(weights.ptr(row), dim),
                grads: &grads[..dim],
                per_element: RowOfColumns::new(per_element, row),
                per_row: per_row.map_or(&mut [], |column| column.get_mut(row)),
            }
        };
        rule.update(&mut View::<_, DIM, AVX2>(parts));
        let mut largest = Largest::default();
        // SAFETY: the row is this thread's.
        unsafe {
            columns.pieces(row, old, |values, _| largest.raise(values));
            if !largest.is_finite() {
                columns.pieces(row, old, |values, old| values.copy_from_slice(old));
                undone(at);
            }
        }
    }
}
