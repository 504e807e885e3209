//! Counts of the costly calls, by which tests hold a step to its budget on any driver.

use std::cell::Cell;

/// The costly calls that one thread has made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Kernels launched.
    pub launches: u64,
    /// Times that the host waited for a stream, an event or a device.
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
