//! The order in which rows are evicted.

use crate::Eviction;
use crate::clock::Clock;

/// A row's place in the order of eviction: its [value](Ranking::value), then its key.
pub(crate) type Victim = (u64, u64);

/// Set in the value of a row that was used since the last push, so that it goes last.
pub(crate) const IN_USE: u64 = 1 << 63;

/// A policy at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Ranking {
    pub(crate) eviction: Eviction,
    pub(crate) now: Clock,
}

impl Ranking {
    /// The value of a row that was last used at `tick`, and had `pushes` as of `step`. Its twin is
    /// in `evict.cu`.
    #[inline]
    pub(crate) fn value(&self, tick: u64, step: u64, pushes: u32, score: impl Fn() -> f32) -> u64 {
        let value = match self.eviction {
            Eviction::Lfu => self.now.aging.age(pushes, step).into(),
            Eviction::Score => {
                let bits = score().to_bits();
                u64::from(if bits >> 31 == 1 { !bits } else { bits | 1 << 31 })
            }
            Eviction::Lru | Eviction::Refuse => tick,
        };
        value | (IN_USE * u64::from(tick > self.now.pushed))
    }
}

/// Keeps the lowest `count` of `victims`, in no order.
pub(crate) fn keep_lowest(victims: &mut Vec<Victim>, count: usize) {
    if victims.len() > count {
        victims.select_nth_unstable(count);
        victims.truncate(count);
    }
}
