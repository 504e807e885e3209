//! What a rank keeps of one unit, and the moves of its optimizer state.

use heter_device::{DeviceBuffer, DeviceSlice, PinnedBuffer, Result, Stream};

use crate::Error;
use crate::dense::HostUnit;

#[derive(Debug)]
pub(super) struct DeviceUnit {
    pub(super) weights: DeviceBuffer<f32>,
    pub(super) gradients: DeviceBuffer<f32>,
    /// The pieces of state, one after the other. Those kept per element come first and are whole
    /// rows long, so each of them is aligned for wide accesses.
    pub(super) state: State,
    piece_lens: Vec<usize>,
}

#[derive(Debug)]
pub(super) enum State {
    Resident(DeviceBuffer<f32>),
    Offloaded(PinnedBuffer<f32>),
}

impl DeviceUnit {
    pub(super) fn new(stream: &Stream, from: &HostUnit, offloaded: bool) -> Result<Self> {
        let upload = |values: &[f32]| {
            let buffer = stream.device().alloc(values.len())?;
            stream.upload(&buffer, values).map(|()| buffer)
        };
        let pieces = from.state.concat();
        let state = if offloaded {
            let mut pinned = stream.device().pinned(pieces.len())?;
            pinned.host_mut()?.copy_from_slice(&pieces);
            State::Offloaded(pinned)
        } else {
            State::Resident(upload(&pieces)?)
        };
        let (weights, gradients) = (upload(&from.weights)?, upload(&from.gradients)?);
        Ok(Self {
            weights,
            gradients,
            state,
            piece_lens: from.state.iter().map(Vec::len).collect(),
        })
    }

    pub(super) fn download(&self, stream: &Stream, to: &mut HostUnit) -> Result<()> {
        to.weights = stream.to_vec(&self.weights)?;
        to.gradients = stream.to_vec(&self.gradients)?;
        let pieces = match &self.state {
            State::Resident(buffer) => &stream.to_vec(buffer)?,
            State::Offloaded(pinned) => pinned.host()?,
        };
        to.state = self.pieces().map(|piece| pieces[piece].to_vec()).collect();
        Ok(())
    }

    /// Queues a copy of the state to the host if `offloaded`, or else to the device. Gives nothing
    /// if it is there already.
    pub(super) fn copy_state(&self, stream: &Stream, offloaded: bool) -> Result<Option<State>> {
        Ok(match &self.state {
            State::Resident(buffer) if offloaded => {
                let mut pinned = stream.device().pinned(buffer.len())?;
                stream.download_async(&mut pinned, 0, buffer)?;
                Some(State::Offloaded(pinned))
            }
            State::Offloaded(pinned) if !offloaded => {
                let buffer = stream.device().alloc(pinned.len())?;
                stream.upload_async(&buffer, pinned, 0)?;
                Some(State::Resident(buffer))
            }
            _ => None,
        })
    }

    pub(super) fn resident_bytes(&self) -> usize {
        if let State::Resident(buffer) = &self.state { buffer.bytes() } else { 0 }
    }

    /// The values that [`with_state`](Self::with_state) needs room for.
    pub(super) fn offloaded_len(&self) -> usize {
        if let State::Offloaded(pinned) = &self.state { pinned.len() } else { 0 }
    }

    /// Lets `work` queue a step on the pieces of state. Offloaded state is copied to `room` for that.
    pub(super) fn with_state(
        &mut self,
        stream: &Stream,
        room: &DeviceBuffer<f32>,
        work: impl FnOnce(&Self, &[DeviceSlice<'_, f32>]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let room = room.slice(..self.offloaded_len());
        let state = match &self.state {
            State::Resident(buffer) => buffer.as_slice(),
            State::Offloaded(pinned) => stream.upload_async(room, pinned, 0).map(|()| room)?,
        };
        work(self, &self.pieces().map(|piece| state.slice(piece)).collect::<Vec<_>>())?;
        if let State::Offloaded(pinned) = &mut self.state {
            stream.download_async(pinned, 0, room)?;
        }
        Ok(())
    }

    fn pieces(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.piece_lens.iter().scan(0, |end, len| {
            *end += len;
            Some(*end - len..*end)
        })
    }
}
