//! The hashes of a key: one picks its owner, another its place in an index.

use std::ops::RangeInclusive;

/// The finaliser of SplitMix64: a bijection in which every input bit reaches every output bit.
#[inline(always)]
pub(crate) fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// A 32-bit bijection with full avalanche: the finaliser of MurmurHash3.
#[inline(always)]
pub(crate) fn mix32(mut x: u32) -> u32 {
    x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
    x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    x ^ (x >> 16)
}

/// The hash whose ranges are dealt out to shards, ranks and checkpoint files.
///
/// Stored data depends on it, so it never changes.
#[inline]
pub fn owner_hash(key: u64) -> u64 {
    mix(key.wrapping_add(0x9e37_79b9_7f4a_7c15))
}

/// Which of `owners` owns `key`.
///
/// Owners hold equal, contiguous ranges of [`owner_hash`], so splits nest:
/// `owner_of(key, a * b) / b == owner_of(key, a)`.
#[inline]
pub fn owner_of(key: u64, owners: usize) -> usize {
    ((u128::from(owner_hash(key)) * owners as u128) >> 64) as usize
}

/// Which of `owners` owns `key`, if they split the range of one of `ranges` owners among them.
#[inline]
pub fn owner_within(key: u64, ranges: usize, owners: usize) -> usize {
    // The low half of the first product is the hash's place inside its range.
    let place = owner_hash(key).wrapping_mul(ranges as u64);
    ((u128::from(place) * owners as u128) >> 64) as usize
}

/// The values of [`owner_hash`] that belong to `owner`, or `None` if it is not one of `owners`.
pub fn owned_hashes(owner: usize, owners: usize) -> Option<RangeInclusive<u64>> {
    let start = |owner: usize| ((owner as u128) << 64).div_ceil(owners as u128);
    (owner < owners).then(|| start(owner) as u64..=(start(owner + 1) - 1) as u64)
}

/// The hash that places a key in an index. It is unrelated to the owner hash, so that the keys of
/// one shard still spread over a whole index. Each index has a salt of its own, because keys that
/// arrive in the order of another index would else crowd into one end of this one.
#[derive(Clone, Copy)]
pub(crate) struct IndexHash(u64);

impl IndexHash {
    #[inline(always)]
    pub(crate) fn of(key: u64, salt: u64) -> Self {
        Self(mix(key ^ salt))
    }

    /// The first `bits` of the number that picks a segment, at most 32.
    ///
    /// That number is bent by x ↦ x(2 + x)/3, which makes keys twice as dense at one end as at the
    /// other. Segments therefore fill one after another, and not all in the same step.
    #[inline(always)]
    pub(crate) fn prefix(self, bits: u32) -> usize {
        let x = self.0 >> 32;
        let bent = (x * 0x5555_5555) >> 32;
        ((x - bent + ((bent * x) >> 32)) >> (32 - bits)) as usize
    }

    /// The number whose low bits pick a bucket.
    #[inline(always)]
    pub(crate) fn bucket(self) -> usize {
        self.0 as u32 as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_hash_is_splitmix64() {
        assert_eq!(owner_hash(0), 0xe220_a839_7b1d_cdaf);
    }

    #[test]
    fn ranges_tile_the_hashes_and_agree_with_the_owner() {
        for owners in [1, 2, 3, 7, 512] {
            let ranges: Vec<_> = (0..owners).map(|o| owned_hashes(o, owners).unwrap()).collect();
            assert_eq!((*ranges[0].start(), *ranges[owners - 1].end()), (0, u64::MAX));
            assert!(ranges.windows(2).all(|pair| pair[0].end() + 1 == *pair[1].start()));
            for key in (0..1000).chain([u64::MAX]) {
                assert!(ranges[owner_of(key, owners)].contains(&owner_hash(key)));
                assert_eq!(owner_of(key, owners * 3) / 3, owner_of(key, owners));
                assert_eq!(owner_of(key, owners * 3) % 3, owner_within(key, owners, 3));
            }
            assert_eq!(owned_hashes(owners, owners), None);
        }
    }
}
