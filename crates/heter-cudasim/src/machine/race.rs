//! Finds two accesses of one launch to the same byte, one a write, with nothing to order them.
//!
//! Each word remembers its last write and two of its reads. A race is found whether or not the
//! schedule made it do harm.

use std::collections::HashMap;

use crate::fault::{Code, Fault, Result};
use crate::ptx::Order;

/// One access to a word. All zeros is an access before every launch.
#[derive(Debug, Clone, Copy)]
pub(super) struct Touch {
    /// Numbered from 1 over all launches, in the order of their start.
    pub(super) block: u32,
    /// The block's clock, which each barrier advances.
    pub(super) time: u32,
    pub(super) thread: u16,
    /// A bit for each byte of the word.
    pub(super) bytes: u8,
    pub(super) strong: bool,
}

struct Word {
    write: Touch,
    reads: [Touch; 2],
}

/// What the threads of one warp know to have happened before now.
pub(super) struct Past<'a> {
    pub(super) first_block: u32,
    /// The time of the block's last barrier.
    pub(super) barrier: u32,
    pub(super) warp: &'a WarpClock,
    /// The time of each block's last fence. Whatever the block did before counts as published,
    /// which is lenient: it is not checked that the reader waited for a flag.
    pub(super) fences: &'a HashMap<u32, u32>,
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

    fn met(&self, a: u16, b: u16) -> u32 {
        let pair =
            self.pairs.as_ref().map_or(0, |pairs| pairs[usize::from(a % 32)][usize::from(b % 32)]);
        pair.max(self.all)
    }
}

impl Past<'_> {
    #[inline(always)]
    fn orders(&self, old: Touch, new: Touch) -> bool {
        let in_block = || {
            old.thread == new.thread
                || old.time < self.barrier
                || old.thread / 32 == new.thread / 32
                    && old.time < self.warp.met(old.thread, new.thread)
        };
        old.block < self.first_block || old.block == new.block && in_block()
    }

    #[inline(always)]
    fn races(&self, old: Touch, new: Touch) -> bool {
        !self.orders(old, new)
            && old.bytes & new.bytes != 0
            && !(old.strong && new.strong)
            && self.fences.get(&old.block).is_none_or(|&fence| fence <= old.time)
    }
}

/// The record of a region's words, made when a kernel first touches it.
pub(crate) struct Shadow {
    len: usize,
    words: Box<[Word]>,
}

impl Shadow {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { len: bytes.div_ceil(4), words: Box::default() }
    }

    /// The words under an aligned access, and `touch` with the bytes that it covers in each.
    #[inline(always)]
    fn under(&mut self, offset: usize, len: usize, touch: Touch) -> (&mut [Word], Touch) {
        if self.words.is_empty() {
            // SAFETY: a `Word` is integers and flags, so zeros are valid. Untouched pages cost nothing.
            self.words = unsafe { Box::new_zeroed_slice(self.len).assume_init() };
        }
        let bytes = ((1u8 << len.min(4)) - 1) << (offset % 4);
        (&mut self.words[offset / 4..(offset + len).div_ceil(4)], Touch { bytes, ..touch })
    }

    #[inline(always)]
    pub(super) fn read(
        &mut self,
        offset: usize,
        len: usize,
        touch: Touch,
        order: Order,
        past: &Past<'_>,
    ) -> Result<()> {
        let (words, new) = self.under(offset, len, touch);
        for Word { write, reads } in words {
            if write.block >= past.first_block {
                if past.races(*write, new) {
                    return Err(race("reads", "wrote", *write, new));
                }
                if order == Order::ReadOnly && write.bytes & new.bytes != 0 {
                    return Err(
                        Code::LaunchFailed.because("a read-only load of what this launch wrote")
                    );
                }
            }
            // The first read stays until it is in the past, so that a later reader cannot hide it.
            reads[usize::from(!past.orders(reads[0], new))] = new;
        }
        Ok(())
    }

    /// `same` says that the bytes keep their value: threads may all set one flag.
    #[inline(always)]
    pub(super) fn write(
        &mut self,
        offset: usize,
        len: usize,
        touch: Touch,
        same: bool,
        past: &Past<'_>,
    ) -> Result<()> {
        let (words, new) = self.under(offset, len, touch);
        for Word { write, reads } in words {
            if !same && past.races(*write, new) {
                return Err(race("writes", "wrote", *write, new));
            }
            if let Some(&read) = reads.iter().find(|&&read| past.races(read, new)) {
                return Err(race("writes", "read", read, new));
            }
            *write = new;
        }
        Ok(())
    }
}

#[cold]
fn race(does: &str, did: &str, old: Touch, new: Touch) -> Fault {
    let block = if old.block == new.block { "the same block" } else { "another block" };
    let how = if old.strong { " atomically" } else { "" };
    Code::LaunchFailed.because(format!(
        "data race: it {does} what thread {} of {block} {did}{how}, with no barrier between",
        old.thread
    ))
}
