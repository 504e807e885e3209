//! Rounds of messages among the members of a group. Every message starts with its sender's verdict.

use heter_comm::{Group, Message, Sections};

use crate::verdict::{Outcome, Verdict};

#[derive(Clone)]
pub(crate) struct Channel {
    pub(super) group: Group,
    /// Whether the members hold the same rows, and not each its own.
    pub(super) reaches_replicas: bool,
    /// One for each member.
    pub(super) outgoing: Vec<Message>,
    incoming: Vec<Message>,
}

impl Channel {
    pub(crate) fn new(group: Group) -> Self {
        let outgoing = vec![Message::default(); group.size()];
        Self { group, reaches_replicas: false, incoming: outgoing.clone(), outgoing }
    }

    pub(super) fn to_replicas(group: Group) -> Self {
        Self { reaches_replicas: true, ..Self::new(group) }
    }

    /// Starts each message of a round. The members must all have one `fingerprint`.
    pub(crate) fn open(&mut self, outcome: &Outcome, fingerprint: u64) {
        for message in &mut self.outgoing {
            message.clear();
            outcome.verdict.write(message);
            message.put(&[fingerprint]);
        }
    }

    /// Exchanges the messages and learns their verdicts. While all is well, it `read`s the rest of
    /// each, with its sender's position.
    pub(crate) fn round(
        &mut self,
        outcome: &mut Outcome,
        fingerprint: u64,
        mut read: impl FnMut(usize, &mut Sections) -> Option<()>,
    ) {
        if outcome.is_cut_off {
            return;
        }
        let operation = outcome.operation;
        if let Err(error) = self.group.exchange(operation, &mut self.outgoing, &mut self.incoming) {
            return outcome.cut_off(error);
        }
        let read = self.incoming.iter().enumerate().try_for_each(|(position, message)| {
            let mut sections = message.sections();
            let (verdict, theirs) = read_head(&mut sections)?;
            if verdict == Verdict::Fine && outcome.is_well() && theirs != [fingerprint] {
                outcome.learn(Verdict::Differs);
            }
            outcome.learn(verdict);
            if outcome.is_well() { read(position, &mut sections) } else { Some(()) }
        });
        if read.is_none() {
            let reason = "a message from a rank is broken, or too large for this rank's memory";
            outcome.cut_off(self.group.abort(operation, reason));
        }
    }

    /// The rows that the last round has read in a member's message.
    pub(super) fn rows_from(&self, position: usize) -> &[f32] {
        let mut sections = self.incoming[position].sections();
        read_head(&mut sections).and_then(|_| sections.read()).expect("the round has read them")
    }
}

/// The verdict and the fingerprint with which a message starts.
fn read_head<'a>(sections: &mut Sections<'a>) -> Option<(Verdict, &'a [u64])> {
    Some((Verdict::read(sections)?, sections.read()?))
}
