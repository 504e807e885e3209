//! Allocation that fails with an error, and buffers that follow the size of recent batches.

use memmap2::MmapMut;

use crate::Error;

/// What must stay free for the small allocations of a call, which abort if they fail.
const HEADROOM_BYTES: usize = 4 << 20;

/// Anything smaller is left to the headroom.
const SMALL_BYTES: usize = 256 << 10;

/// Checks that the system would give `bytes` more, before a call allocates them piece by piece.
pub fn check_room(bytes: usize) -> Result<(), Error> {
    if bytes < SMALL_BYTES { Ok(()) } else { probe(bytes) }
}

/// Checks that `bytes` can be mapped with the headroom to spare. No page is touched.
pub(crate) fn probe(bytes: usize) -> Result<(), Error> {
    let mapped = MmapMut::map_anon(bytes.saturating_add(HEADROOM_BYTES));
    mapped.map(drop).map_err(|_| Error::OutOfMemory { bytes })
}

/// Makes room for `len` values in all.
#[inline]
pub fn reserve<T>(values: &mut Vec<T>, len: usize) -> Result<(), Error> {
    if len <= values.capacity() { Ok(()) } else { grow(values, len) }
}

#[cold]
fn grow<T>(values: &mut Vec<T>, len: usize) -> Result<(), Error> {
    let len = len.max(values.capacity() + values.capacity() / 2);
    let bytes = len.saturating_mul(size_of::<T>());
    check_room(bytes)?;
    values.try_reserve_exact(len - values.len()).map_err(|_| Error::OutOfMemory { bytes })
}

/// A vector of `len` copies of `value`.
pub fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>, Error> {
    let mut values = Vec::new();
    reserve(&mut values, len)?;
    values.resize(len, value);
    Ok(values)
}

/// The largest batch that some buffers have grown for. It tells their owner when to free them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peak {
    len: usize,
    /// The batches in a row that were far smaller.
    small_batches: u32,
    /// Whether the last batch had the buffers freed.
    has_freed: bool,
}

impl Peak {
    /// Buffers for a batch of this many keys are kept in any case.
    const KEPT_KEYS: usize = 1 << 14;
    /// Large and small batches may alternate, so one small batch proves nothing.
    const PATIENCE: u32 = 8;

    /// Notes a batch of `len` keys. If true, the buffers are far too large, and should start anew.
    pub fn has_passed(&mut self, len: usize) -> bool {
        let is_small = self.len > Self::KEPT_KEYS.max(len.saturating_mul(8));
        self.small_batches = if is_small { self.small_batches + 1 } else { 0 };
        let passed = self.small_batches == Self::PATIENCE;
        if std::mem::replace(&mut self.has_freed, passed) {
            // Freed memory stays with the process as long as anything lies above it in the heap.
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            // SAFETY: it releases only pages that the allocator holds no block in.
            unsafe {
                libc::malloc_trim(0)
            };
        }
        self.len = if passed { len } else { self.len.max(len) };
        passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_passes_once_and_not_while_large_batches_keep_coming() {
        let mut peak = Peak::default();
        let mut passes = |lens: &[usize]| lens.iter().filter(|&&len| peak.has_passed(len)).count();
        assert_eq!(passes(&[1_000_000, 10, 10, 10].repeat(10)), 0);
        assert_eq!(passes(&[10; 40]), 1);
    }

    #[test]
    fn more_than_any_machine_has_is_an_error() {
        assert!(matches!(filled(0u64, 1 << 50), Err(Error::OutOfMemory { .. })));
    }
}
