//! The hash table under an index. It grows one segment at a time, so growth neither doubles its memory
//! nor stalls a step.

mod bucket;
mod search;
mod segment;

use self::bucket::SLOTS;
use self::search::Span;
use self::segment::{FULL_BUCKETS, MIN_BUCKETS, Segment};
use crate::hash::{IndexHash, mix};
use crate::workers::Workers;
use crate::{Error, Row};

/// Keys whose buckets are on their way from memory at once.
const AHEAD: usize = 16;

/// Keys that are sorted out at once.
const BLOCK: usize = 512;

/// Directory entries per segment above which a split only chases keys that were chosen to collide.
const MAX_SPREAD: usize = 64;

/// An extendible hash table: the top `depth` bits of a hash pick a segment through the directory.
pub(crate) struct HashTable {
    /// Zero until the first keys arrive.
    salt: u64,
    segments: Vec<Segment>,
    directory: Vec<u32>,
    depth: u32,
    /// The buckets behind each entry of the directory, which saves a search two loads.
    spans: Vec<Span>,
    /// For each segment, the keys of the batch that is being reserved.
    arrivals: Vec<usize>,
}

/// How full an index is, and how far its searches go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Probes {
    /// Places for a key.
    pub slots: usize,
    /// Buckets read to find every key once.
    pub total: usize,
    /// Buckets read to find the furthest key.
    pub longest: usize,
}

impl std::iter::Sum for Probes {
    fn sum<I: Iterator<Item = Self>>(indexes: I) -> Self {
        indexes.fold(Self::default(), |a, b| Self {
            slots: a.slots + b.slots,
            total: a.total + b.total,
            longest: a.longest.max(b.longest),
        })
    }
}

impl HashTable {
    pub(crate) fn new() -> Result<Self, Error> {
        let segments = vec![Segment::new(MIN_BUCKETS, 0)?];
        let spans = vec![Span::of(&segments[0])];
        Ok(Self { salt: 0, segments, directory: vec![0], depth: 0, spans, arrivals: Vec::new() })
    }

    /// Draws the salt from the first `keys` to be reserved, in any order, so that a run repeats.
    pub(crate) fn salt_once(&mut self, keys: &[u64]) {
        if self.salt == 0 {
            self.salt = mix(keys.iter().fold(1, |sum: u64, &key| sum.wrapping_add(mix(key)))) | 1;
        }
    }

    #[inline(always)]
    fn home(&self, hash: IndexHash) -> usize {
        self.directory[hash.prefix(self.depth)] as usize
    }

    #[inline(always)]
    fn segment(&self, hash: IndexHash) -> &Segment {
        &self.segments[self.home(hash)]
    }

    /// Writes the row of each key, or [`Row::NONE`].
    pub(crate) fn find(&self, keys: &[u64], rows: &mut [Row]) {
        search::find(&self.spans, self.depth, self.salt, keys, rows);
    }

    /// Makes room for `copies` keys in the segment of each of `keys`.
    pub(crate) fn reserve(
        &mut self,
        workers: &Workers,
        keys: impl ExactSizeIterator<Item = u64> + Clone,
        copies: usize,
    ) -> Result<(), Error> {
        let is_full = |segment: &Segment, arrivals: usize| {
            segment.len() + arrivals > Segment::room(segment.buckets().len())
        };
        // Each round halves the load of every full segment, or bounds the splits that it has left.
        while self.segments.iter().any(|segment| is_full(segment, keys.len() * copies)) {
            self.arrivals.clear();
            self.arrivals.resize(self.segments.len(), 0);
            for key in keys.clone() {
                let home = self.home(IndexHash::of(key, self.salt));
                self.arrivals[home] += copies;
            }
            let known = self.segments.len();
            let mut grew = false;
            for at in 0..known {
                if is_full(&self.segments[at], self.arrivals[at]) {
                    self.grow(workers, at)?;
                    grew = true;
                }
            }
            if !grew {
                break;
            }
        }
        Ok(())
    }

    fn grow(&mut self, workers: &Workers, at: usize) -> Result<(), Error> {
        let old = &self.segments[at];
        let (buckets, depth) = (old.buckets().len(), old.depth);
        let spread = self.directory.len() / self.segments.len();
        if buckets < FULL_BUCKETS || (depth == self.depth && spread >= MAX_SPREAD) {
            let mut larger = 2 * buckets;
            while larger < FULL_BUCKETS && Segment::room(larger) < old.len() + self.arrivals[at] {
                larger *= 2;
            }
            self.segments[at] = old.rebuilt(larger, depth, self.salt, |_| true)?;
            self.respan();
            return Ok(());
        }
        let mut halves = [None, None];
        workers.try_each(halves.iter_mut().enumerate(), |(bit, half)| {
            let kept = |hash: IndexHash| hash.prefix(depth + 1) & 1 == bit;
            old.rebuilt(buckets, depth + 1, self.salt, kept).map(|segment| *half = Some(segment))
        })?;
        let [Some(low), Some(high)] = halves else { unreachable!("both halves were built") };
        if depth == self.depth {
            self.directory = self.directory.iter().flat_map(|&home| [home; 2]).collect();
            self.depth += 1;
        }
        let first = self.directory.iter().take_while(|&&home| home as usize != at).count();
        let half = 1 << (self.depth - depth - 1);
        self.directory[first + half..][..half].fill(self.segments.len() as u32);
        self.segments[at] = low;
        self.segments.push(high);
        self.respan();
        Ok(())
    }

    /// Follows every change of a segment's memory.
    fn respan(&mut self) {
        self.spans.clear();
        let segments = self.directory.iter().map(|&home| &self.segments[home as usize]);
        self.spans.extend(segments.map(Span::of));
    }

    /// Stores distinct keys that are not here, and for which room is reserved.
    pub(crate) fn insert(&mut self, workers: &Workers, keys: &[u64], rows: &[Row]) {
        let workers = workers.for_bytes(keys.len() * 128);
        let (directory, depth, salt) = (&self.directory, self.depth, self.salt);
        let share = self.segments.len().div_ceil(workers.threads());
        workers.each(self.segments.chunks_mut(share).enumerate(), |(task, segments)| {
            let mut own = [(0, 0); BLOCK];
            for (keys, rows) in keys.chunks(BLOCK).zip(rows.chunks(BLOCK)) {
                let mut len = 0;
                for (at, &key) in keys.iter().enumerate() {
                    let home = directory[IndexHash::of(key, salt).prefix(depth)] as usize;
                    own[len % BLOCK] = (at, home.wrapping_sub(task * share));
                    len += usize::from(home.wrapping_sub(task * share) < segments.len());
                }
                for turn in 0..len + AHEAD {
                    if let Some(&(at, home)) = own[..len].get(turn) {
                        segments[home].claim(IndexHash::of(keys[at], salt));
                    }
                    if let Some(&(at, home)) = own[..len].get(turn.wrapping_sub(AHEAD)) {
                        segments[home].insert(keys[at], IndexHash::of(keys[at], salt), rows[at]);
                    }
                }
            }
        });
    }

    /// Removes those of `keys` that are here, and tells `removed` of each.
    pub(crate) fn remove(&mut self, keys: &[u64], mut removed: impl FnMut(u64, Row)) {
        let salt = self.salt;
        for (at, &key) in keys.iter().enumerate() {
            if let Some(hash) = keys.get(at + AHEAD).map(|&next| IndexHash::of(next, salt)) {
                self.segment(hash).claim(hash);
            }
            let home = self.home(IndexHash::of(key, salt));
            if let Some(row) = self.segments[home].remove(key, salt) {
                removed(key, row);
            }
        }
    }

    /// The number of parts for [`Self::scan`]. Only [`Self::reserve`] changes it.
    pub(crate) fn parts(&self) -> usize {
        self.segments.len()
    }

    /// Hands the keys of one part and their rows to `visit`, in short runs.
    pub(crate) fn scan(&self, part: usize, visit: impl FnMut(&[u64], &[Row])) {
        if let Some(segment) = self.segments.get(part) {
            segment.for_each_run(|_| true, visit);
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        let buckets = self.segments.iter().map(|segment| size_of_val(segment.buckets()));
        buckets.sum::<usize>() + size_of_val(&self.directory[..])
    }

    pub(crate) fn probes(&self) -> Probes {
        let (mut probes, salt) = (Probes::default(), self.salt);
        for segment in &self.segments {
            probes.slots += segment.buckets().len() * SLOTS;
            segment.for_each_run(
                |_| true,
                |keys, _| {
                    let hits =
                        keys.iter().filter_map(|&key| segment.find(key, IndexHash::of(key, salt)));
                    for (_, distance) in hits {
                        probes.total += distance + 1;
                        probes.longest = probes.longest.max(distance + 1);
                    }
                },
            );
        }
        probes
    }
}

#[cfg(test)]
mod tests;
