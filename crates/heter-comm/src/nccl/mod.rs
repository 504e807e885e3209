//! NCCL under a group: device memory crosses from GPU to GPU.
//!
//! Messages on the host keep to the group's backend, and one of its rounds comes right before each
//! transfer. So no kernel of NCCL waits for a rank that is allocating or freeing, which may in turn
//! wait for the kernels of every GPU.

mod library;

use std::sync::Arc;
use std::time::{Duration, Instant};

use heter_device::{Device, DeviceBuffer, DeviceSlice, Stream};
use library::{Communicator, Library, Result, Transfer, UniqueId, poll};

use crate::{Call, Collective, Error, Group, Rank};

const START_UP: &str = "NCCL start-up";

/// How often a transfer that has not ended asks whether the job has failed. It is long enough for
/// a sound transfer to end, although a rank that is a call ahead has failed.
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// What one rank sends to a peer, or receives from it: some runs of bytes, in order.
pub type Parts<'a> = Vec<DeviceSlice<'a, u8>>;

/// NCCL, one rank to a GPU. It needs version 2.18 or later at run time: the file that `HETER_NCCL`
/// names, or else `libnccl.so.2` on the library path.
pub struct Nccl {
    /// First, so that an abort ends its kernels before the stream and the buffers go.
    communicator: Option<Communicator>,
    stream: Stream,
    rank: Rank,
    /// A word that is not zero, and by rank where that arrives at the end of a transfer.
    word: DeviceBuffer<u32>,
    heard: DeviceBuffer<u32>,
}

impl Nccl {
    /// The version of the library, as major, minor and patch.
    ///
    /// # Errors
    /// If it cannot be loaded, or is too old.
    pub fn version() -> Result<(u32, u32, u32), Error> {
        let version = Library::get().map_err(start_up_failed)?.version as u32;
        Ok((version / 10_000, version / 100 % 100, version % 100))
    }

    /// The job of `bootstrap`, with NCCL for the memory of `device`; a collective of that job. Values
    /// on the host still travel by the backend of `bootstrap`, whose connection the new group shares.
    ///
    /// # Errors
    /// On every rank, if one lacks NCCL or cannot join, as when two share a device.
    pub fn connect(bootstrap: &Group, device: &Device) -> Result<Group, Error> {
        let world = bootstrap.world();
        let id = |library: &Library| match world.position() {
            0 => library.unique_id().map(|id| id.0.to_vec()),
            _ => Ok(Vec::new()),
        };
        let id = world.agree(START_UP, Library::get().and_then(id))?;
        let id = world.broadcast(START_UP, 0, &id)?.try_into();
        let id = UniqueId(id.map_err(|_| start_up_failed("the unique id arrived broken"))?);
        // A rank that cannot start would leave the others waiting, so they agree on that first.
        let nccl = world.agree(START_UP, Self::start(id, &world, device))?;
        world.agree(START_UP, nccl.await_ranks(&world))?;
        let group = world.with_nccl(Some(Arc::new(nccl.into())));
        // NCCL connects two ranks on their first transfer, where it cannot tell which one is late.
        let stream = group.agree(START_UP, device.stream())?;
        let nothing = vec![Parts::new(); group.size()];
        crate::group::swap_on_device(&group, START_UP, &stream, &nothing, &nothing)?;
        Ok(group)
    }

    /// `group` with the NCCL of `connected`, which has the same ranks. Their calls must not overlap.
    #[doc(hidden)]
    pub fn share(connected: &Group, group: &Group) -> Group {
        group.clone().with_nccl(connected.nccl.clone())
    }

    fn start(id: UniqueId, world: &Group, device: &Device) -> Result<Self> {
        let (rank, size, stream) = (world.rank(), world.size(), device.stream()?);
        let (word, heard) = (stream.alloc(1)?, stream.alloc(size)?);
        stream.fill(&word, 1)?;
        let communicator = device.with_current(|| Communicator::start(id, rank.0, size))??;
        Ok(Self { communicator: Some(communicator), stream, rank, word, heard })
    }

    fn await_ranks(&self, world: &Group) -> Result<()> {
        let joined = poll(Instant::now() + world.timeout(), || self.communicator()?.is_settled())?;
        let late = || format!("NCCL did not connect within {:?}", world.timeout()).into();
        joined.then_some(()).ok_or_else(late)
    }

    fn communicator(&self) -> Result<&Communicator> {
        self.communicator.as_ref().ok_or_else(|| "the NCCL communicator was aborted".into())
    }

    pub(crate) fn device(&self) -> &Device {
        self.stream.device()
    }

    /// Swaps the parts of each peer after the work in `stream`, and waits for that. A failure, here
    /// or one that `host` hears of, aborts the communicator, and so ends its kernels.
    pub(crate) fn swap(
        &mut self,
        call: &Call<'_>,
        host: &mut dyn Collective,
        stream: &Stream,
        outgoing: &[Parts<'_>],
        incoming: &[Parts<'_>],
    ) -> Result<(), Error> {
        let started = self.start_transfer(call, stream, outgoing, incoming);
        let started = started.map_err(|cause| call.failed(cause));
        let outcome = started.and_then(|()| self.await_transfer(call, host));
        outcome.inspect_err(|_| self.communicator = None)
    }

    /// A word follows each peer's parts, which shows afterwards who got that far.
    fn start_transfer(
        &self,
        call: &Call<'_>,
        after: &Stream,
        outgoing: &[Parts<'_>],
        incoming: &[Parts<'_>],
    ) -> Result<()> {
        let (communicator, stream) = (self.communicator()?, &self.stream);
        stream.fill_bytes(&self.heard, 0)?;
        stream.wait(&after.mark()?)?;
        let mut transfers = Vec::new();
        for (at, Rank(peer)) in call.peers() {
            let (word, heard) = (self.word.as_slice().cast(), self.heard.slice(peer..=peer).cast());
            let sent = outgoing[at].iter().copied().chain([word]);
            transfers.extend(sent.map(|part| (Transfer::Send, peer, part)));
            let received = incoming[at].iter().copied().chain([heard]);
            transfers.extend(received.map(|part| (Transfer::Receive, peer, part)));
        }
        // SAFETY: the parts are borrowed until the stream is idle, or else the caller aborts.
        let start = || unsafe { communicator.start_group(stream, &transfers) };
        stream.device().with_current(start)?
    }

    /// A peer may have given up in the round before the transfer, which only `host` can tell.
    fn await_transfer(&self, call: &Call<'_>, host: &mut dyn Collective) -> Result<(), Error> {
        let deadline = Instant::now() + call.timeout();
        let done = || Ok(self.communicator()?.is_settled()? && self.stream.is_idle()?);
        let next_check = || deadline.min(Instant::now() + CHECK_EVERY);
        while !poll(next_check(), done).map_err(|cause| call.failed(cause))? {
            call.peers().take(1).try_for_each(|(_, peer)| host.check(call, peer))?;
            if Instant::now() >= deadline {
                let unread = || format!("a peer did not receive within {:?}", call.timeout());
                let late = self.late_peer(call).map(|rank| call.timed_out(rank));
                return Err(late.unwrap_or_else(|| call.failed(unread())));
            }
        }
        Ok(())
    }

    /// The peer whose word has not come, read beside the stream that is stuck. NCCL receives from
    /// the rank just below first, so of several the first in that order is the likeliest cause.
    fn late_peer(&self, call: &Call<'_>) -> Option<Rank> {
        let heard = self.device().stream().ok()?.to_vec(&self.heard).ok()?;
        let silent = call.peers().map(|(_, rank)| rank).filter(|rank| heard[rank.0] == 0);
        silent.min_by_key(|rank| (self.rank.0 + heard.len() - rank.0) % heard.len())
    }
}

fn start_up_failed(cause: impl ToString) -> Error {
    Error::Backend { operation: START_UP.to_owned(), cause: cause.to_string() }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        // One that is still connecting can only be aborted.
        if let Some(communicator) = self.communicator.take()
            && communicator.is_settled().unwrap_or(false)
        {
            communicator.close();
        }
    }
}
