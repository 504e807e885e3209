//! The all-to-all under every collective on device memory.
//!
//! It starts with a round on the host, which shows that all ranks make the same call with lengths
//! that match. That round carries the values too, unless NCCL moves them.

use std::fmt::Arguments;

use heter_device::{DeviceSlice, Stream};

use super::DeviceGroup;
use crate::group::swap_on_device;
use crate::{Element, Error, Message};

type Parts<'a, 'b> = &'a [DeviceSlice<'b, u8>];

impl DeviceGroup {
    pub(super) fn transfer<T: Element>(
        &self,
        operation: &str,
        kind: Arguments<'_>,
        stream: &Stream,
        outgoing: &[DeviceSlice<'_, T>],
        incoming: &[DeviceSlice<'_, T>],
    ) -> Result<(), Error> {
        let outgoing: Vec<_> = outgoing.iter().map(|part| part.cast()).collect();
        let incoming: Vec<_> = incoming.iter().map(|part| part.cast()).collect();
        let link = self.group.nccl_device().map(|device| device.ordinal());
        self.check(link, stream, &outgoing, &incoming).map_err(self.failed(operation))?;
        let kind = format_args!("{kind}, {} on devices", T::NAME);
        self.round(operation, kind, link.is_none().then_some(stream), &outgoing, &incoming)?;
        if link.is_some() {
            let [sent, received] = [&outgoing, &incoming]
                .map(|all| Vec::from_iter(all.iter().map(|&part| vec![part])));
            swap_on_device(&self.group, operation, stream, &sent, &received)?;
        }
        let (from, to) = (outgoing[self.group.position()], incoming[self.group.position()]);
        if from.address() != to.address() {
            stream.copy(to, from).map_err(self.failed(operation))?;
        }
        Ok(())
    }

    fn check(
        &self,
        link: Option<usize>,
        stream: &Stream,
        outgoing: Parts<'_, '_>,
        incoming: Parts<'_, '_>,
    ) -> Result<(), String> {
        let (size, device) = (self.group.size(), self.addends.device());
        if (outgoing.len(), incoming.len()) != (size, size) {
            return Err(format!("an all-to-all needs a part for each of {size} ranks"));
        }
        let buffers = outgoing.iter().chain(incoming).map(|part| ("a buffer", part.device()));
        let places = buffers.chain([("the stream", stream.device())]);
        let mut places =
            places.map(|(what, on)| (what, on.ordinal())).chain(link.map(|on| ("NCCL", on)));
        match places.find(|&(_, ordinal)| ordinal != device.ordinal()) {
            Some((what, ordinal)) => Err(format!("{what} is on cuda:{ordinal}, not on {device}")),
            None => Ok(()),
        }
    }

    /// Tells each peer the lengths of both parts, and with a `staging` stream sends the values along.
    fn round(
        &self,
        operation: &str,
        kind: Arguments<'_>,
        staging: Option<&Stream>,
        outgoing: Parts<'_, '_>,
        incoming: Parts<'_, '_>,
    ) -> Result<(), Error> {
        let (me, ranks) = (self.group.position(), self.group.ranks());
        let staging = |position| staging.filter(|_| position != me);
        let mut staged = Ok(());
        let fill = |to: usize, message: &mut Message| {
            message.put(&[outgoing[to].len() as u64, incoming[to].len() as u64]);
            if let Some(stream) = staging(to).filter(|_| staged.is_ok()) {
                staged = stream.download(message.append(outgoing[to].len()), outgoing[to]);
            }
            // Without this section the peer knows that the values are not to be used.
            if staged.is_ok() {
                message.put::<u8>(&[]);
            }
        };
        let receive = |from: usize, message: &Message| {
            let (mut sections, rank) = (message.sections(), ranks[from]);
            let (here, lost) = ([incoming[from].len(), outgoing[from].len()], || {
                format!("the device of {rank} has failed")
            });
            let there = sections.read::<u64>().ok_or_else(lost)?;
            if there != here.map(|len| len as u64) {
                return Err(format!(
                    "{rank} has {there:?} bytes to send and receive, not {here:?}"
                ));
            }
            let Some(stream) = staging(from) else { return Ok(()) };
            let values = sections.read::<u8>().ok_or_else(lost)?;
            sections.read::<u8>().ok_or_else(lost)?;
            stream.upload(incoming[from], values).map_err(|error| error.to_string())
        };
        let read = |messages: &[Message]| {
            Some(messages.iter().enumerate().try_for_each(|(from, message)| receive(from, message)))
        };
        let received = self.group.round_with(operation, kind, fill, read)?;
        staged.map_err(self.failed(operation))?;
        received.map_err(self.failed(operation))
    }
}
