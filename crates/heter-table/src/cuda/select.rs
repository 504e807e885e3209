//! Lists the items of a batch that have a row, or those that have none.

use heter_kernels::internal::{Count, Ptr, Scan, SelectCount, SelectRank, THREADS};

use super::{Queue, Report, Result, Scratch};

/// The fewest items that are worth a block of their own.
const SPAN_ITEMS: usize = 2048;

/// The spans of a scan of `len` items. A block adds up the counts of all, a thread for each.
pub(super) fn spans_for(len: usize) -> u32 {
    len.div_ceil(SPAN_ITEMS).clamp(1, THREADS as usize) as u32
}

/// Some positions in a batch, in rising order.
#[derive(Clone, Copy, Debug)]
pub struct Chosen {
    /// The positions.
    pub positions: Ptr<u32>,
    /// How many there are.
    pub len: Count,
}

/// The buffers of a selection.
pub struct Selection {
    positions: Scratch<u32>,
    /// The total, and then the counts of the scan.
    counts: Scratch<u32>,
    report: Report,
}

impl Selection {
    /// A selection of nothing.
    pub fn new(queue: &mut Queue) -> Result<Self> {
        let mut counts = Scratch::new(queue)?;
        counts.fit(queue, 1 + THREADS as usize)?;
        Ok(Self { positions: Scratch::new(queue)?, counts, report: Report::new(queue, 1)? })
    }

    /// Makes room to select among `len` items.
    pub fn fit(&mut self, queue: &mut Queue, len: usize) -> Result {
        self.positions.fit(queue, len).map(drop)
    }

    /// Records listing those of `rows` that are `present`, or those that are `NONE`, and sending
    /// their number to the host.
    pub fn select(&self, queue: &mut Queue, rows: Ptr<u32>, len: Count, present: bool) -> Chosen {
        assert!(len.at_most() <= self.positions.capacity(), "a selection is fitted first");
        let (chosen, total) = (self.positions.ptr(), self.counts.ptr());
        let scan = Scan { counts: total.skip(1), spans: spans_for(len.at_most()) };
        // SAFETY: the positions and counts have room for `len`, as was just asserted.
        unsafe { queue.run_spans(Ptr::NULL, scan.spans, SelectCount { rows, scan, len, present }) };
        let rank =
            SelectRank { rows, chosen, total, report: self.report.ptr(), scan, len, present };
        // SAFETY: the positions and counts have room for `len`, as was just asserted.
        unsafe { queue.run_spans(Ptr::NULL, scan.spans, rank) };
        Chosen { positions: chosen, len: Count { exact: total, ..len } }
    }

    /// Waits for the last selection.
    pub fn receive(&self, queue: &mut Queue) -> Result<Chosen> {
        let len = Count::known(self.report.receive(queue)?[0] as usize);
        Ok(Chosen { positions: self.positions.ptr(), len })
    }

    /// Waits for the last selection, and gives its positions.
    pub fn to_vec(&self, queue: &mut Queue) -> Result<Vec<u32>> {
        match self.receive(queue)?.len.at_most() {
            0 => Ok(Vec::new()),
            len => self.positions.to_vec(queue, len),
        }
    }

    /// The size of its buffers.
    pub fn bytes(&self) -> usize {
        self.positions.bytes() + self.counts.bytes()
    }
}
