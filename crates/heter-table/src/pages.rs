//! Zeroed memory straight from the system, on huge pages where they pay.

use memmap2::{MmapMut, UncheckedAdvice};

use crate::Error;
use crate::memory::probe;

/// Bytes in a huge page.
pub(crate) const HUGE_BYTES: usize = 2 << 20;

/// An anonymous mapping. It costs memory only where it is touched, and none once dropped.
pub(crate) struct Pages {
    map: MmapMut,
    start: *mut u8,
}

// SAFETY: `start` points into `map`, which this value owns and never reads or writes by itself.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// Maps `bytes`. A mapping that can hold a huge page starts on the boundary of one.
    pub(crate) fn new(bytes: usize) -> Result<Self, Error> {
        let slack = if bytes >= HUGE_BYTES { HUGE_BYTES } else { 0 };
        probe(bytes)?;
        let mut map = MmapMut::map_anon(bytes + slack).map_err(|_| Error::OutOfMemory { bytes })?;
        let skip = if slack > 0 { map.as_ptr().align_offset(HUGE_BYTES) } else { 0 };
        Ok(Self { start: map.as_mut_ptr().wrapping_add(skip), map })
    }

    /// The first byte, aligned to a page.
    #[inline(always)]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }

    /// Asks for huge pages from now on.
    pub(crate) fn prefer_huge(&self) {
        #[cfg(target_os = "linux")]
        self.advise(self.map.as_ptr(), self.map.len(), libc::MADV_HUGEPAGE);
    }

    /// Takes the faults of the huge page numbered `page` now, rather than at its first use.
    pub(crate) fn populate(&self, page: usize) {
        #[cfg(target_os = "linux")]
        if (page + 2) * HUGE_BYTES <= self.map.len() {
            const MADV_POPULATE_WRITE: libc::c_int = 23;
            self.advise(
                self.start.wrapping_add(page * HUGE_BYTES),
                HUGE_BYTES,
                MADV_POPULATE_WRITE,
            );
        }
        #[cfg(not(target_os = "linux"))]
        let _ = page;
    }

    /// Frees the huge pages that lie wholly beyond `bytes`, and so loses what they hold.
    pub(crate) fn discard_from(&mut self, bytes: usize) {
        let skipped = self.start.addr() - self.map.as_ptr().addr();
        let first = skipped + bytes.next_multiple_of(HUGE_BYTES);
        if let Some(len) = self.map.len().checked_sub(first).filter(|&len| len > 0) {
            // SAFETY: the borrow is exclusive, so nothing refers to these bytes.
            _ = unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, first, len) };
        }
    }

    #[cfg(target_os = "linux")]
    fn advise(&self, start: *const u8, bytes: usize, advice: libc::c_int) {
        // SAFETY: the range lies in this mapping, and no advice here changes its contents. A
        // refusal costs speed alone.
        unsafe { libc::madvise(start.cast_mut().cast(), bytes, advice) };
    }
}
