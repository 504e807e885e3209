//! What all parts of a run share.

use crate::event::Event;
use crate::options::Options;
use crate::ranks::Ranks;
use crate::split::Sets;

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) options: &'a Options,
    pub(super) sets: &'a Sets,
    pub(super) tell: &'a dyn Fn(Event),
}

impl<'a> Context<'a> {
    pub(super) fn ranks(&self) -> &'a Ranks {
        &self.options.ranks
    }

    pub(super) fn record(&self, step: u64, name: &'static str) {
        (self.tell)(Event::Activity { step, name });
    }

    pub(super) fn note(&self, line: String) {
        (self.tell)(Event::Note(line));
    }

    pub(super) fn warn(&self, line: String) {
        (self.tell)(Event::Warning(line));
    }
}
