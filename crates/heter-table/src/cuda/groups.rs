//! The distinct keys of a batch on a GPU, and the occurrences of each in batch order.

use heter_kernels::internal::{Count, DIGITS, Pick, Ptr, Same, Scan, TEAM_RUN};
use heter_kernels::internal::{DedupClaim, DedupCompare, DedupCount, DedupKeep, DedupLast};
use heter_kernels::internal::{DedupRank, DedupSpread, SortCount, SortScatter, SortStarts};

use super::select::spans_for;
use super::{Queue, Result, Scratch, check_size};

/// Keys on a device.
#[derive(Clone, Copy, Debug)]
pub struct Keys {
    /// The first.
    pub keys: Ptr<u64>,
    /// How many there are.
    pub len: Count,
}

/// Labels, and the position that goes with each.
#[derive(Clone, Copy)]
pub(super) struct Pairs {
    pub(super) labels: Ptr<u32>,
    pub(super) positions: Ptr<u32>,
}

/// The occurrences of each group, side by side.
#[derive(Clone, Copy)]
pub(super) struct Sorted {
    pub(super) pairs: Pairs,
    pub(super) starts: Ptr<u32>,
    /// The runs that take a block: their number, and where each begins.
    pub(super) hot: Ptr<u32>,
}

/// A batch grouped by key. Groups are numbered by their first occurrence.
pub struct Groups {
    /// The length of the batch in `kept`, if the other buffers hold its groups.
    planned: Option<usize>,
    kept: Scratch<u64>,
    distinct: Scratch<u64>,
    groups: Scratch<u32>,
    /// The two words of [`Same`], the number of groups, and the counts of a scan.
    counts: Scratch<u32>,
    /// Which of the two tells of the last batch.
    turn: usize,
    /// The sort that was recorded aside, until a reduction takes it.
    ahead: Option<Sorted>,
    /// What one operation needs: the slots of the dedup, the passes of a sort, or the lasts.
    work: Scratch<u32>,
}

/// Words of `work` for each key: two lists of pairs and the starts.
const WORK_WORDS: usize = 5;

/// Words of `work` between the starts and the counts of a sort: the last end, and the hot runs.
fn hot_words(len: usize) -> usize {
    2 + len / TEAM_RUN as usize
}

impl Groups {
    /// The groups of no batch.
    pub fn new(queue: &mut Queue) -> Result<Self> {
        let mut counts = Scratch::new(queue)?;
        counts.fit(queue, 3 + spans_for(usize::MAX) as usize)?;
        let (kept, distinct) = (Scratch::new(queue)?, Scratch::new(queue)?);
        let (groups, work) = (Scratch::new(queue)?, Scratch::new(queue)?);
        Ok(Self { planned: None, kept, distinct, groups, counts, turn: 0, ahead: None, work })
    }

    /// Makes room for a batch of `len`. The groups of a batch of another length are dropped.
    pub fn fit(&mut self, queue: &mut Queue, len: usize) -> Result {
        check_size(len)?;
        queue.join()?;
        self.ahead = None;
        self.planned.take_if(|planned| *planned != len);
        self.kept.fit(queue, len)?;
        self.distinct.fit(queue, len)?;
        self.groups.fit(queue, len)?;
        self.work
            .fit(queue, WORK_WORDS * len + hot_words(len) + (spans_for(len) * DIGITS) as usize)
            .map(drop)
    }

    /// Records grouping the `len` keys at `keys`. If they are those of the last batch, as a push's
    /// are after its pull, the device notices and keeps the groups that it has.
    pub fn plan(&mut self, queue: &mut Queue, keys: Ptr<u64>, len: usize) -> Result {
        self.fit(queue, len)?;
        let compare = self.planned.replace(len).is_some();
        let (kept, distinct, groups) = (self.kept.ptr(), self.distinct.ptr(), self.groups.ptr());
        let (slots, spans) = (self.work.ptr(), spans_for(len));

        let (same, total) = (self.next_turn(), self.distinct().len.exact);
        let scan = Scan { counts: total.skip(1), spans };
        let (firsts, items, len) = (slots.skip(2 * len), len, len as u32);
        // SAFETY: every buffer was just fitted to `len` keys.
        unsafe {
            queue.run(items.max(1), DedupKeep { keys, kept, slots, same, len, compare });
            let same = same.now;
            queue.run_unless(
                same,
                items,
                DedupClaim { keys, slots, firsts, slot_count: 2 * len, len },
            );
            queue.run_spans(same, spans, DedupCount { slots, firsts, scan, len });
            queue.run_spans(
                same,
                spans,
                DedupRank { keys, firsts, distinct, groups, total, scan, len },
            );
            queue.run_unless(same, items, DedupSpread { firsts, groups, len });
        }
        Ok(())
    }

    /// Records sorting the batch beside the work that follows, for a push that may come.
    pub fn sort_ahead(&mut self, queue: &mut Queue) {
        self.ahead = (self.batch_len() > 0).then(|| queue.aside(|queue| self.sort(queue)));
    }

    /// If a batch of `len` was sorted ahead, records only comparing it with `keys`, and says so. Its
    /// groups then stand for these keys, until the [reduction](super::Reducer) tells otherwise.
    pub fn assume_same(&mut self, queue: &mut Queue, keys: Ptr<u64>, len: usize) -> Result<bool> {
        if self.ahead.is_none() || self.planned != Some(len) {
            return Ok(false);
        }
        queue.join()?;
        let (kept, same) = (self.kept.ptr(), self.next_turn());
        // SAFETY: `kept` holds a batch of this length.
        unsafe { queue.run(len, DedupCompare { keys, kept, same, len: len as u32 }) };
        Ok(true)
    }

    fn next_turn(&mut self) -> Same {
        let next = self.same();
        self.turn ^= 1;
        Same { now: self.same(), next }
    }

    /// The word that is set if the last batch had the keys of the one before.
    pub(super) fn same(&self) -> Ptr<u32> {
        self.counts.ptr().skip(self.turn)
    }

    /// The keys in the batch.
    pub fn batch_len(&self) -> usize {
        self.planned.unwrap_or(0)
    }

    /// The key of each group.
    pub fn distinct(&self) -> Keys {
        let len = Count { exact: self.counts.ptr().skip(2), bound: self.batch_len() as u32 };
        Keys { keys: self.distinct.ptr(), len }
    }

    /// The buffer of [`Self::distinct`].
    pub fn distinct_buffer(&self) -> &Scratch<u64> {
        &self.distinct
    }

    /// Picks for each position of the batch the one of `rows` that belongs to its group.
    pub fn spread(&self, rows: Ptr<u32>) -> Pick {
        Pick { groups: self.groups.ptr(), rows }
    }

    /// Records finding the last position of each group. It holds until the next operation here.
    pub fn lasts(&self, queue: &mut Queue) -> Pick {
        let (lasts, len) = (self.work.ptr(), self.batch_len());
        // SAFETY: `work` was fitted to the batch.
        unsafe {
            queue.fill(lasts, len, 0);
            queue.run(len, DedupLast { groups: self.groups.ptr(), lasts, len: len as u32 });
        }
        Pick::rows(lasts)
    }

    /// Records sorting the positions by group, unless that was done ahead. It holds until the next
    /// operation here.
    pub(super) fn sort(&mut self, queue: &mut Queue) -> Sorted {
        if let Some(sorted) = self.ahead.take() {
            return sorted;
        }
        let (len, [mut to, mut spare]) = (self.batch_len(), self.pairs());
        let starts = self.work.ptr().skip(4 * len);
        let hot = starts.skip(len + 1);
        let mut from = Pairs { labels: self.groups.ptr(), positions: Ptr::NULL };
        let bits = len.next_power_of_two().ilog2().max(1);
        for shift in (0..bits).step_by(DIGITS.ilog2() as usize) {
            self.sort_pass(queue, (to, from), Count::known(len), shift, (Ptr::NULL, hot));
            (from, to, spare) = (to, spare, to);
        }
        // SAFETY: `work` was fitted to the batch, with its starts after four words a key.
        unsafe { queue.run(len, SortStarts { labels: from.labels, starts, hot, len: len as u32 }) };
        Sorted { pairs: from, starts, hot }
    }

    /// Room for two lists of pairs, each as long as the batch.
    pub(super) fn pairs(&self) -> [Pairs; 2] {
        let list = |number: usize| self.work.ptr().skip(number * self.batch_len());
        [0, 2].map(|first| Pairs { labels: list(first), positions: list(first + 1) })
    }

    /// Records a stable sort by the digit at bit `shift`, which counts each digit in `totals` and
    /// zeroes the word at `cleared`. Either may be null.
    pub(super) fn sort_pass(
        &self,
        queue: &mut Queue,
        (to, from): (Pairs, Pairs),
        len: Count,
        shift: u32,
        (totals, cleared): (Ptr<u32>, Ptr<u32>),
    ) {
        let counts =
            self.work.ptr().skip(WORK_WORDS * self.batch_len() + hot_words(self.batch_len()));
        let (scan, Pairs { labels, positions }) =
            (Scan { counts, spans: spans_for(len.at_most()) }, from);
        let Pairs { labels: sorted_labels, positions: sorted_positions } = to;
        // SAFETY: the pairs and the counts lie in `work`, which was fitted to the batch.
        unsafe {
            queue.run_spans(Ptr::NULL, scan.spans, SortCount { labels, cleared, scan, len, shift })
        };
        let scatter = SortScatter {
            labels,
            positions,
            sorted_labels,
            sorted_positions,
            totals,
            scan,
            len,
            shift,
        };
        // SAFETY: the pairs and the counts lie in `work`, which was fitted to the batch.
        unsafe { queue.run_spans(Ptr::NULL, scan.spans, scatter) };
    }

    /// The size of its buffers.
    pub fn bytes(&self) -> usize {
        let words = self.groups.bytes() + self.counts.bytes() + self.work.bytes();
        self.kept.bytes() + self.distinct.bytes() + words
    }
}
