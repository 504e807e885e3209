//! Hands out row numbers on a GPU: those that were given back first, so that storage stays dense.

use heter_kernels::internal::{self as args, Count};

use super::{Column, Place, Queue, Report, Result};
use crate::{Error, Row};

/// The stack of freed numbers lies on the device. The host keeps its height, which it may learn late.
pub struct Numbers {
    free: Column,
    free_len: usize,
    end: usize,
    /// Whether `report` brings a count of numbers taken that the fields above do not show yet.
    owed: bool,
    report: Report,
    /// The total of such counts.
    taken_late: u64,
}

impl Numbers {
    /// No number is in use.
    pub fn new(queue: &Queue) -> Result<Self> {
        let (free, report) = (Column::new(queue, 1, Place::Device)?, Report::new(queue, 1)?);
        Ok(Self { free, free_len: 0, end: 0, owed: false, report, taken_late: 0 })
    }

    /// Learns how many numbers a kernel took, if the host did not know. That may wait for it.
    pub fn settle(&mut self, queue: &mut Queue) -> Result {
        if self.owed {
            let taken = self.report.receive(queue)?[0];
            self.owed = false;
            self.taken_late += u64::from(taken);
            self.advance(taken as usize);
        }
        Ok(())
    }

    /// How many numbers are in use, as of the last settlement.
    pub fn used(&self) -> usize {
        self.end - self.free_len
    }

    /// No number from this one on has been in use, as of the last settlement.
    pub fn end(&self) -> usize {
        self.end
    }

    /// How many numbers were ever taken before the host knew their count.
    pub fn taken_late(&self) -> u64 {
        self.taken_late
    }

    /// How many rows the columns must hold before `additional` numbers may be taken.
    pub fn end_after(&mut self, queue: &mut Queue, additional: usize) -> Result<usize> {
        self.settle(queue)?;
        let end = self.end + additional.saturating_sub(self.free_len);
        if end < Row::NONE.index() { Ok(end) } else { Err(Error::TooManyRows) }
    }

    /// Prepares for `additional` numbers to be taken, and returns the rows that columns then need.
    pub fn reserve(&mut self, queue: &mut Queue, additional: usize) -> Result<usize> {
        let end = self.end_after(queue, additional)?;
        self.free.reserve(queue, end).map(|()| end)
    }

    /// What a kernel needs to take numbers or to give them back.
    pub fn args(&self) -> args::Numbers {
        assert!(!self.owed, "row numbers are settled before they change");
        args::Numbers {
            free: self.free.rows(),
            free_len: self.free_len as u32,
            end: self.end as u32,
            taken: self.report.ptr(),
        }
    }

    /// Notes that a recorded kernel takes `count` numbers, which were reserved.
    pub fn take(&mut self, count: Count) {
        if count.exact.address() == 0 {
            self.advance(count.at_most());
        } else {
            // For no items there is no kernel.
            self.owed = count.at_most() > 0;
        }
    }

    /// Notes that a recorded kernel gives `count` numbers back.
    pub fn give_back(&mut self, count: usize) {
        self.free_len += count;
    }

    /// The size of the stack.
    pub fn bytes(&self) -> usize {
        self.free.bytes_at(Place::Device)
    }

    fn advance(&mut self, taken: usize) {
        self.end += taken.saturating_sub(self.free_len);
        self.free_len = self.free_len.saturating_sub(taken);
    }
}
