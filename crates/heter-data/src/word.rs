//! Cells of up to eight bytes, worked on all at once. In a click log the length of a cell is as good
//! as random, so a branch on it costs more than the arithmetic.

const ONES: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = 0x80 * ONES;

/// A short text, its first byte lowest, with zeros after its end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Word {
    pub(crate) bits: u64,
    pub(crate) len: usize,
}

impl Word {
    pub(crate) const BYTES: usize = 8;

    /// The first `len` bytes of `text`, if they fit and `text` has eight bytes to load.
    #[inline]
    pub(crate) fn new(text: &[u8], len: usize) -> Option<Self> {
        let bits = u64::from_le_bytes(*text.first_chunk().filter(|_| len <= 8)?);
        Some(Self { bits: bits & mask(len), len })
    }

    /// Whether every byte lies in `low..=high`, a range of ASCII.
    #[inline]
    pub(crate) fn is_within(self, low: u8, high: u8) -> bool {
        // Only a byte beyond ASCII carries into its neighbour, and such a byte fails by itself.
        let reaches = |byte: u8| self.bits.wrapping_add(u64::from(0x80 - byte) * ONES);
        (self.bits | !reaches(low) | reaches(high + 1)) & HIGH_BITS & mask(self.len) == 0
    }

    #[inline]
    pub(crate) fn first(self) -> u8 {
        self.bits as u8
    }

    /// The value of a word of digits, by joining neighbours three times. 0 if it is empty.
    #[inline]
    pub(crate) fn value(self) -> u64 {
        let digits = (self.bits & (0x0f * ONES)).wrapping_shl(64 - 8 * self.len as u32);
        let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
        (fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff
    }
}

/// The lowest `len` bytes, up to eight. Two shifts, since one cannot be by 64.
#[inline]
fn mask(len: usize) -> u64 {
    !(u64::MAX << (4 * len) << (4 * len))
}

/// A bit for each byte of `block` that equals `wanted`.
#[inline]
pub(crate) fn positions(block: &[u8; 64], wanted: u8) -> u64 {
    // Multiplying by this gathers the lowest bit of each byte in the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let equal = block.map(|byte| u8::from(byte == wanted));
    equal.as_chunks().0.iter().enumerate().fold(0, |found, (index, word)| {
        found | (u64::from_le_bytes(*word).wrapping_mul(GATHER) >> 56) << (8 * index)
    })
}
