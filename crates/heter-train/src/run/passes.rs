//! Training by passes: only the rows of the next so many examples are in the device tier.

use std::collections::VecDeque;

use heter_ps::{HeterPs, Pass};

use super::steps::{Step, Steps};
use crate::error::Result;
use crate::feed::StepBatch;

/// Stands between a source and the steps. For each batch of this pass that it hands out, it reads
/// one of the next, whose keys the parameter server collects in the background.
pub(super) struct Passes<'a> {
    ps: &'a HeterPs,
    tables: &'a [&'a str],
    pass_batches: usize,
    current: VecDeque<(StepBatch, Step)>,
    upcoming: VecDeque<(StepBatch, Step)>,
    upcoming_keys: Pass,
    open: bool,
}

impl<'a> Passes<'a> {
    /// Passes of `examples` examples, rounded up to whole batches.
    pub(super) fn new(
        ps: &'a HeterPs,
        tables: &'a [&'a str],
        batch_size: usize,
        examples: usize,
    ) -> Self {
        Self {
            ps,
            tables,
            pass_batches: examples.div_ceil(batch_size),
            current: VecDeque::new(),
            upcoming: VecDeque::new(),
            upcoming_keys: ps.prepare_pass(),
            open: false,
        }
    }

    /// As [`Steps::next`], with a pass open that holds the batch's keys.
    pub(super) fn next(
        &mut self,
        source: &mut Steps,
        batch: &mut StepBatch,
    ) -> Result<Option<Step>> {
        if self.current.is_empty() {
            while self.upcoming.len() < self.pass_batches
                && self.read_ahead(source, StepBatch::default())?
            {}
            self.end()?;
            if self.upcoming.is_empty() {
                return Ok(None);
            }
            self.ps
                .begin_pass(std::mem::replace(&mut self.upcoming_keys, self.ps.prepare_pass()))?;
            self.open = true;
            std::mem::swap(&mut self.current, &mut self.upcoming);
        }
        let Some((next, step)) = self.current.pop_front() else { return Ok(None) };
        self.read_ahead(source, std::mem::replace(batch, next))?;
        Ok(Some(step))
    }

    /// Writes the open pass back, if there is one.
    pub(super) fn end(&mut self) -> Result {
        if std::mem::take(&mut self.open) {
            self.ps.end_pass()?;
        }
        Ok(())
    }

    fn read_ahead(&mut self, source: &mut Steps, mut batch: StepBatch) -> Result<bool> {
        let Some(step) = source.next(&mut batch)? else { return Ok(false) };
        for table in self.tables {
            self.upcoming_keys.add(table, &batch.keys)?;
        }
        self.upcoming.push_back((batch, step));
        Ok(true)
    }
}
