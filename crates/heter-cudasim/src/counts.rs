//! Counts of the memory that work moves, for the thread that queued it.
//!
//! A launch counts each 32-byte sector once if it reads it and once if it writes it: a cache that
//! holds all within a launch, and nothing between two.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::cuda::{Out, output, status};
use crate::memory::is_on_device;

const SECTOR_BYTES: u64 = 32;

/// Sectors of device memory read and written, and bytes of host memory read and written.
#[derive(Default)]
pub(crate) struct Counts([AtomicU64; 4]);

thread_local! {
    static COUNTS: OnceCell<Arc<Counts>> = const { OnceCell::new() };
}

impl Counts {
    /// Those of this thread, if it has asked for them.
    pub(crate) fn of_thread() -> Option<Arc<Self>> {
        COUNTS.try_with(|counts| counts.get().cloned()).ok().flatten()
    }

    /// Counts a read or a write of the `len` bytes at `address`.
    pub(crate) fn add(&self, address: u64, len: usize, writes: bool) {
        let (end, writes) = (address + len as u64, usize::from(writes));
        match is_on_device(address) {
            true => self.0[writes]
                .fetch_add(end.div_ceil(SECTOR_BYTES) - address / SECTOR_BYTES, Relaxed),
            false => self.0[2 + writes].fetch_add(len as u64, Relaxed),
        };
    }

    pub(crate) fn add_sectors(&self, sectors: &Sectors) {
        for &(sector, writes) in &sectors.seen {
            self.add(sector * SECTOR_BYTES, SECTOR_BYTES as usize, writes);
        }
    }
}

/// The sectors that one launch has touched, and whether it wrote them.
#[derive(Default)]
pub(crate) struct Sectors {
    seen: HashSet<(u64, bool)>,
    last: (u64, bool),
}

impl Sectors {
    /// Notes an aligned access, which lies within one sector.
    #[inline(never)]
    pub(crate) fn touch(&mut self, address: u64, writes: bool) {
        let touched = (address / SECTOR_BYTES, writes);
        if std::mem::replace(&mut self.last, touched) != touched {
            self.seen.insert(touched);
        }
    }
}

/// Gives this thread's counts since its last call, and starts them anew. No driver has this function.
#[unsafe(no_mangle)]
#[allow(non_snake_case, reason = "it is named as the driver's functions are")]
extern "C" fn heterSimTakeCounts(out: Out<'_, [u64; 4]>) -> c_int {
    let counts = COUNTS.with(|counts| counts.get_or_init(Arc::default).clone());
    status(|| output(out, counts.0.each_ref().map(|count| count.swap(0, Relaxed))))
}
