//! Whole records to the ranks that hold their keys, for the calls outside a step.

use std::borrow::Borrow;

use heter_comm::Message;
use heter_comm::internal::agree;
use heter_table::{Records, owner_of};

use super::Ranks;
use crate::error::Result;

impl Ranks {
    /// Sends each of `records` to its holders, and returns what arrives here, in the order of the
    /// senders. It fails on all ranks if one has no records to give.
    pub(crate) fn deliver(
        &self,
        operation: &str,
        table: &str,
        records: Result<impl Borrow<Records>>,
    ) -> Result<Records> {
        let records = agree(&self.job, operation, records)?;
        let records = records.borrow();
        let fields = Vec::from_iter(records.fields().iter().map(|field| &field.name));
        self.job.check_same(operation, &format!("table = '{table}'\nfields = {fields:?}"))?;

        let owners = self.holders.size();
        let mut positions = vec![Vec::new(); owners];
        records
            .keys()
            .iter()
            .zip(0..)
            .for_each(|(&key, at)| positions[owner_of(key, owners)].push(at));
        // Replicas are numbered node after node.
        let messages = positions.iter().cycle().take(self.job.size());
        let mut outgoing: Vec<_> = messages.map(|positions| pack(records, positions)).collect();
        let mut incoming = vec![Message::default(); self.job.size()];
        self.job.exchange(operation, &mut outgoing, &mut incoming)?;
        drop(outgoing);

        let mut arrived = Records::new(records.fields().clone());
        let unpacked = incoming.into_iter().try_for_each(|message| unpack(&message, &mut arrived));
        unpacked.ok_or_else(|| self.job.abort(operation, "a message from a rank is broken"))?;
        Ok(arrived)
    }
}

fn pack(records: &Records, positions: &[usize]) -> Message {
    fn pick<T: heter_comm::Element>(to: &mut Message, from: &[T], width: usize, rows: &[usize]) {
        for (to, at) in to.append(rows.len() * width).chunks_exact_mut(width).zip(rows) {
            to.copy_from_slice(&from[at * width..][..width]);
        }
    }
    let mut message = Message::default();
    pick(&mut message, records.keys(), 1, positions);
    records.columns().for_each(|(field, all)| pick(&mut message, all, field.words(), positions));
    message
}

fn unpack(message: &Message, records: &mut Records) -> Option<()> {
    let mut sections = message.sections();
    let (start, keys) = (records.len(), sections.read()?);
    records.resize(start + keys.len());
    records.keys_mut()[start..].copy_from_slice(keys);
    records.columns_mut().try_for_each(|(field, words)| {
        let to = &mut words[start * field.words()..];
        to.copy_from_slice(sections.read().filter(|words| words.len() == to.len())?);
        Some(())
    })
}
