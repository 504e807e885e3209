//! Counts of the costly calls, by which tests hold a step to its budget on any driver.

use std::cell::Cell;

/// The costly calls that one thread has made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Kernels launched.
    pub launches: u64,
    /// Times that the host waited for a stream, an event or a device, or may have: in an upload
    /// from pageable memory.
    pub waits: u64,
    /// Allocations of device or pinned memory.
    pub allocations: u64,
    /// Streams created.
    pub streams: u64,
}

thread_local! {
    static TALLY: Cell<Tally> = Cell::default();
}

impl Tally {
    /// This thread's calls since it last took them.
    pub fn take() -> Self {
        TALLY.take()
    }

    pub(crate) fn count(which: fn(&mut Self) -> &mut u64) {
        let mut tally = TALLY.get();
        *which(&mut tally) += 1;
        TALLY.set(tally);
    }
}

/// What the stand-in driver has counted of the work that one thread has queued, as far as it has run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moved {
    /// The distinct 32-byte sectors of device memory that each launch or copy has read, added up.
    pub sectors_read: u64,
    /// Those that each has written.
    pub sectors_written: u64,
    /// Bytes that copies and kernels have read from host memory.
    pub bytes_from_host: u64,
    /// Those that they have written there.
    pub bytes_to_host: u64,
}

impl Moved {
    /// The counts since this thread last took them, or `None` on a real driver. The first call
    /// starts the counting.
    pub fn take() -> Option<Self> {
        let [sectors_read, sectors_written, bytes_from_host, bytes_to_host] =
            crate::driver::take_counts()?;
        Some(Self { sectors_read, sectors_written, bytes_from_host, bytes_to_host })
    }
}
