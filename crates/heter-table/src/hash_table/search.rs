//! Finds many keys at once. The time goes to memory, so every bucket is requested ahead of its use.

use multiversion::multiversion;

use super::bucket::Bucket;
use super::segment::Segment;
use crate::Row;
use crate::hash::IndexHash;
use crate::prefetch::prefetch_line;

/// Keys that are searched before those that must look further get their turn.
const BLOCK: usize = 1024;

/// Keys whose buckets are on their way from memory. They are requested one by one, since a
/// processor drops those of a burst for which it has no room.
const AHEAD: usize = 48;

/// The buckets of a segment. The index renews a span when it replaces that segment.
#[derive(Clone, Copy)]
pub(super) struct Span {
    start: *const Bucket,
    mask: usize,
}

// SAFETY: a span stands for a shared borrow of its index's buckets.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    pub(super) fn of(segment: &Segment) -> Self {
        Self { start: segment.buckets().as_ptr(), mask: segment.buckets().len() - 1 }
    }

    #[inline(always)]
    fn bucket(&self, number: u32) -> &Bucket {
        // SAFETY: the masked number is that of a bucket, and the index that lends the span is
        // borrowed, so its segment is there and unchanged.
        unsafe { &*self.start.add(number as usize & self.mask) }
    }
}

/// Writes the row of each key, or [`Row::NONE`]. `spans` has an entry for each `depth`-bit prefix.
#[multiversion(targets("x86_64+avx2+bmi2"))]
pub(super) fn find(spans: &[Span], depth: u32, salt: u64, keys: &[u64], rows: &mut [Row]) {
    let (mut homes, mut numbers) = ([0; BLOCK], [0; BLOCK]);
    let mut buckets = [spans[0].bucket(0); BLOCK];
    let mut open = [0; BLOCK];
    for (keys, rows) in keys.chunks(BLOCK).zip(rows.chunks_mut(BLOCK)) {
        for ((&key, home), number) in keys.iter().zip(&mut homes).zip(&mut numbers) {
            let hash = IndexHash::of(key, salt);
            (*home, *number) = (hash.prefix(depth) as u32, hash.bucket() as u32);
        }
        for ((bucket, &home), &number) in buckets.iter_mut().zip(&homes[..keys.len()]).zip(&numbers)
        {
            *bucket = spans[home as usize].bucket(number);
        }
        let mut left = probe(&buckets[..keys.len()], |turn| turn, keys, rows, &mut open);
        // Every segment has a bucket with room, which no key has passed, so the searches end.
        for distance in 1.. {
            if left == 0 {
                break;
            }
            let waiting = open;
            for (bucket, &at) in buckets.iter_mut().zip(&waiting[..left]) {
                let at = usize::from(at) % BLOCK;
                *bucket = spans[homes[at] as usize].bucket(numbers[at].wrapping_add(distance));
            }
            left =
                probe(&buckets[..left], |turn| usize::from(waiting[turn]), keys, rows, &mut open);
        }
    }
}

/// Looks in each of `buckets` for the key at its `position`. Lists in `open` the positions whose
/// search goes on, and returns their number.
#[inline(always)]
fn probe(
    buckets: &[&Bucket],
    position: impl Fn(usize) -> usize,
    keys: &[u64],
    rows: &mut [Row],
    open: &mut [u16; BLOCK],
) -> usize {
    buckets.iter().take(AHEAD).for_each(|&bucket| prefetch_line(bucket));
    let mut left = 0;
    for (turn, &bucket) in buckets.iter().enumerate() {
        if let Some(&later) = buckets.get(turn + AHEAD) {
            prefetch_line(later);
        }
        let at = position(turn);
        rows[at] = bucket.find(keys[at]);
        let goes_on = usize::from((rows[at] == Row::NONE) & (bucket.passed != 0));
        prefetch_line(std::ptr::from_ref(bucket).wrapping_add(goes_on));
        open[left % BLOCK] = at as u16;
        left += goes_on;
    }
    left
}
