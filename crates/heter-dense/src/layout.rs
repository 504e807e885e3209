//! Where parameters lie in a unit, and which rank steps which part.

use std::ops::Range;

use heter_comm::Group;

/// A rule sees a unit as rows of this many values, the last one padded with zeros. Ranks own whole
/// rows, so a rule that looks across a row gives the same result however the unit is split.
pub(crate) const ROW: usize = 64;

/// Parameters that are gathered and reduced together, counted from 0 in the order of the builder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Unit(pub usize);

/// One named tensor within a flat vector.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) range: Range<usize>,
}

#[derive(Clone)]
pub(crate) struct UnitLayout {
    pub(crate) parameters: Vec<Slot>,
    /// The values of the unit, without padding.
    pub(crate) len: usize,
    /// The values that each shard steps, without padding.
    pub(crate) counts: Vec<usize>,
    /// The rows that this rank steps.
    pub(crate) rows: Range<usize>,
}

impl UnitLayout {
    pub(crate) fn new(parameters: Vec<Slot>, shards: &Group) -> Self {
        let len = parameters.last().map_or(0, |parameter| parameter.range.end);
        let rows = shards.even_counts(len.div_ceil(ROW));
        let start = |position: usize| rows[..position].iter().sum::<usize>();
        let first_value = |position| len.min(start(position) * ROW);
        let counts = (0..rows.len()).map(|at| first_value(at + 1) - first_value(at)).collect();
        let rows = start(shards.position())..start(shards.position() + 1);
        Self { parameters, len, counts, rows }
    }

    /// The values that this rank steps, with padding.
    pub(crate) fn padded(&self) -> Range<usize> {
        self.rows.start * ROW..self.rows.end * ROW
    }

    /// The values that this rank steps, without padding.
    pub(crate) fn own(&self) -> Range<usize> {
        self.padded().start.min(self.len)..self.padded().end.min(self.len)
    }

    /// The length of a vector that holds this rank's part if `split`, or else the whole unit.
    pub(crate) fn stored_len(&self, split: bool) -> usize {
        if split { self.padded().len() } else { self.len.next_multiple_of(ROW) }
    }

    /// Where this rank's part, with padding, lies in such a vector.
    pub(crate) fn part(&self, split: bool) -> Range<usize> {
        if split { 0..self.padded().len() } else { self.padded() }
    }

    /// Where this rank's part, without padding, lies in such a vector.
    pub(crate) fn own_part(&self, split: bool) -> Range<usize> {
        let start = self.part(split).start;
        start..start + self.own().len()
    }
}
