//! Constructors for the arguments that many kernels share.

use crate::abi::Ptr;
use crate::args::{Count, Pick, Rows, Shape};

impl Count {
    /// A number that the host knows.
    pub fn known(len: usize) -> Self {
        Self { exact: Ptr::NULL, bound: len as u32 }
    }

    /// The most that it can be.
    pub fn at_most(self) -> usize {
        self.bound as usize
    }
}

impl Rows {
    /// Stands for rows that the kernel does not touch.
    pub const UNUSED: Self =
        Self { address: 0, stride: 0, paged: false, float16: false, bfloat16: false };

    /// Rows of `words` that lie one after another from `start` on.
    pub fn packed<T>(start: Ptr<T>, words: usize) -> Self {
        Self { address: start.address(), stride: words as u32, ..Self::UNUSED }
    }

    /// The same packed rows without their first `words`.
    #[must_use]
    pub fn skip_words(self, words: usize) -> Self {
        assert!(!self.paged, "the address of paged rows is that of their list");
        Self { address: self.address + 4 * words as u64, ..self }
    }
}

impl Pick {
    /// Item `i` has row `i`.
    pub const EACH: Self = Self::rows(Ptr::NULL);

    /// Item `i` has row `rows[i]`.
    pub const fn rows(rows: Ptr<u32>) -> Self {
        Self { groups: Ptr::NULL, rows }
    }
}

impl Shape {
    /// How to move `dim` words of each row among `buffers`: 16 bytes at a time if all are aligned.
    pub fn new(dim: usize, buffers: &[Rows]) -> Self {
        let aligned = |rows: &Rows| {
            rows.stride.is_multiple_of(if rows.float16 || rows.bfloat16 { 2 } else { 4 })
                && (rows.paged || rows.address.is_multiple_of(16))
        };
        if dim.is_multiple_of(4) && buffers.iter().all(aligned) {
            Self { dim: dim as u32, wide: true, ..Self::narrow(dim / 4) }
        } else {
            Self::narrow(dim)
        }
    }

    /// How to move `dim` words of each row, one at a time.
    pub fn narrow(dim: usize) -> Self {
        Self { dim: dim as u32, team_log2: dim.min(32).next_power_of_two().ilog2(), wide: false }
    }

    /// The threads that give each of `rows` a team.
    pub fn threads(self, rows: usize) -> usize {
        rows << self.team_log2
    }
}

impl crate::args::Undone {
    /// For weights that belong to no key.
    pub const UNCHECKED: Self = Self { keys: Ptr::NULL, totals: Ptr::NULL, flag: Ptr::NULL };
}

impl crate::args::Lone {
    /// Every group has a sum of its own.
    pub const NONE: Self = Self { sources: Ptr::NULL, gradients: Rows::UNUSED };
}
