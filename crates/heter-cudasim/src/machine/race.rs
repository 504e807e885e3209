//! Finds two accesses of one launch to the same byte, one a write, with nothing to order them.
//!
//! Each word remembers its last write and two of its reads. A race is found whether or not the
//! schedule made it do harm.

use std::collections::HashMap;

use crate::fault::{Fault, Result, fault};
use crate::ptx::Order;

/// One access to a word. 0 is an access before every launch.
///
/// From the top, its fields are: the block, numbered from 1 over all launches in the order of their
/// start; the thread; the block's clock, which each barrier advances; whether it is strong; and a
/// bit for each byte of the word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Record(u64);

const BYTES: u64 = 0xf;
const STRONG: u64 = 0x10;
const TIME_SHIFT: u32 = 5;
const THREAD_SHIFT: u32 = 28;
const BLOCK_SHIFT: u32 = 38;

impl Record {
    pub(super) const MAX_TIME: u32 = (1 << (THREAD_SHIFT - TIME_SHIFT)) - 1;
    pub(super) const MAX_BLOCK: u32 = (1 << (64 - BLOCK_SHIFT)) - 1;

    #[inline(always)]
    pub(super) fn new(block: u32, time: u32, thread: u32, order: Order) -> Self {
        let [block, time, thread] = [block, time, thread].map(u64::from);
        let strong = if order == Order::Strong { STRONG } else { 0 };
        Self(block << BLOCK_SHIFT | thread << THREAD_SHIFT | time << TIME_SHIFT | strong)
    }

    /// The same access by the thread `lane` further on.
    #[inline(always)]
    pub(super) fn by_lane(self, lane: usize) -> Self {
        Self(self.0 + ((lane as u64) << THREAD_SHIFT))
    }

    fn block(self) -> u32 {
        (self.0 >> BLOCK_SHIFT) as u32
    }

    fn thread(self) -> usize {
        (self.0 >> THREAD_SHIFT) as usize % 1024
    }

    fn time(self) -> u32 {
        (self.0 >> TIME_SHIFT) as u32 & Self::MAX_TIME
    }
}

/// The record of four bytes. All zeros is that of untouched ones.
pub(crate) struct Word {
    write: Record,
    reads: [Record; 2],
}

/// What the threads of one warp know to have happened before now.
pub(super) struct Past<'a> {
    /// Every access below it belongs to an earlier launch.
    launch: Record,
    /// The time of the block's last barrier.
    barrier: u32,
    warp: &'a WarpClock,
    /// The time of each block's last fence. Whatever the block did before counts as published,
    /// which is lenient: it is not checked that the reader waited for a flag.
    fences: &'a HashMap<u32, u32>,
}

/// When the lanes of a warp last met in `bar.warp.sync`.
#[derive(Default)]
pub(super) struct WarpClock {
    all: u32,
    pairs: Option<Box<[[u32; 32]; 32]>>,
}

impl WarpClock {
    pub(super) fn meet(&mut self, lanes: u32, time: u32) {
        if lanes == u32::MAX {
            self.all = time;
            return;
        }
        let pairs = self.pairs.get_or_insert_default();
        for lane in super::registers::each(lanes) {
            super::registers::each(lanes).for_each(|other| pairs[lane][other] = time);
        }
    }

    fn met(&self, a: usize, b: usize) -> u32 {
        self.pairs.as_ref().map_or(0, |pairs| pairs[a % 32][b % 32]).max(self.all)
    }
}

impl<'a> Past<'a> {
    #[inline(always)]
    pub(super) fn new(
        first_block: u32,
        barrier: u32,
        warp: &'a WarpClock,
        fences: &'a HashMap<u32, u32>,
    ) -> Self {
        Self { launch: Record::new(first_block, 0, 0, Order::Plain), barrier, warp, fences }
    }

    /// Whether `old` is of an earlier launch or of the same thread, as nearly all are.
    #[inline(always)]
    fn plainly_orders(&self, old: Record, new: Record) -> bool {
        (old < self.launch) | ((old.0 ^ new.0) >> THREAD_SHIFT == 0)
    }

    #[inline(always)]
    fn orders(&self, old: Record, new: Record) -> bool {
        let (a, b) = (old.thread(), new.thread());
        let in_block =
            || old.time() < self.barrier || a / 32 == b / 32 && old.time() < self.warp.met(a, b);
        self.plainly_orders(old, new) || old.block() == new.block() && in_block()
    }

    #[inline(always)]
    fn races(&self, old: Record, new: Record) -> bool {
        let both = old.0 & new.0;
        !self.orders(old, new) && both & BYTES != 0 && both & STRONG == 0 && !self.is_published(old)
    }

    #[inline(never)]
    fn is_published(&self, old: Record) -> bool {
        self.fences.get(&old.block()).is_some_and(|&fence| fence > old.time())
    }
}

/// The words under one lane's access.
pub(super) struct Words<'a> {
    words: &'a mut [Word],
    new: Record,
    past: &'a Past<'a>,
}

impl<'a> Words<'a> {
    /// For the aligned `len` bytes at `offset`. An empty `shadow` checks nothing.
    #[inline(always)]
    pub(super) fn under(
        shadow: &'a mut [Word],
        offset: usize,
        len: usize,
        touch: Record,
        past: &'a Past<'a>,
    ) -> Self {
        let bytes = if len < 4 { ((1 << len) - 1) << (offset % 4) } else { BYTES };
        let words = shadow.get_mut(offset / 4..offset / 4 + len.div_ceil(4)).unwrap_or_default();
        Self { words, new: Record(touch.0 | bytes), past }
    }

    /// A `read_only` load goes through a cache that misses the kernel's own writes.
    #[inline(always)]
    pub(super) fn read(self, read_only: bool) -> Result<()> {
        let Self { words, new, past } = self;
        for Word { write, reads } in words {
            if *write >= past.launch {
                if past.races(*write, new) {
                    return Err(race("reads", "wrote", *write, new));
                }
                if read_only && write.0 & new.0 & BYTES != 0 {
                    return Err(fault!(LaunchFailed, "a read-only load of what this launch wrote"));
                }
            }
            // The first read stays until it is in the past, so that a later reader cannot hide it.
            reads[usize::from(!past.orders(reads[0], new))] = new;
        }
        Ok(())
    }

    /// `same` says that the bytes keep their value: threads may all set one flag.
    #[inline(always)]
    pub(super) fn write(self, same: bool) -> Result<()> {
        let Self { words, new, past } = self;
        for Word { write, reads } in words {
            if !same && past.races(*write, new) {
                return Err(race("writes", "wrote", *write, new));
            }
            for read in *reads {
                if past.races(read, new) {
                    return Err(race("writes", "read", read, new));
                }
            }
            *write = new;
        }
        Ok(())
    }
}

#[cold]
fn race(does: &str, did: &str, old: Record, new: Record) -> Fault {
    let block = if old.block() == new.block() { "the same block" } else { "another block" };
    let how = if old.0 & STRONG != 0 { " atomically" } else { "" };
    fault!(
        LaunchFailed,
        "data race: it {does} what thread {} of {block} {did}{how}, with no barrier between",
        old.thread()
    )
}
