//! The NCCL backend: messages cross from GPU to GPU.

mod library;

use std::time::Instant;

use heter_device::{Device, DeviceBuffer, DeviceSlice, Stream};
use library::{Communicator, Library, Result, Swap, UniqueId, poll};

use crate::{Call, Collective, Error, Group, Message, Rank};

const START_UP: &str = "NCCL start-up";

/// The NCCL backend, one rank to a GPU. It needs NCCL 2.14 or later at run time: the file that
/// `HETER_NCCL` names, or else `libnccl.so.2` on the library path.
pub struct Nccl {
    /// First, so that an abort ends its kernels before the stream and the buffers go.
    communicator: Option<Communicator>,
    stream: Stream,
    rank: Rank,
    size: usize,
    /// By rank: the length of the message to it, and the word that it has sent in this phase.
    lengths: DeviceBuffer<u64>,
    heard: DeviceBuffer<u64>,
    /// The messages of one round, out and in.
    staging: DeviceBuffer<u8>,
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

    /// Joins the ranks of `bootstrap`'s job, threads or MPI, through NCCL; a collective of that job.
    /// The new group has the same ranks, topology and timeout.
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
        let backend = world.agree(START_UP, Self::start(id, &world, device))?;
        world.agree(START_UP, backend.await_ranks(&world))?;
        let group =
            Group::new(backend)?.with_topology(world.topology())?.with_timeout(world.timeout());
        // NCCL connects two ranks on their first exchange, where it cannot tell which one is late.
        group.barrier(START_UP).map(|()| group)
    }

    fn start(id: UniqueId, world: &Group, device: &Device) -> Result<Self> {
        let (rank, size) = (world.rank(), world.size());
        Ok(Self {
            stream: device.stream()?,
            lengths: device.alloc(size)?,
            heard: device.alloc(size)?,
            staging: device.alloc(0)?,
            communicator: Some(device.with_current(|| Communicator::start(id, rank.0, size))??),
            rank,
            size,
        })
    }

    fn await_ranks(&self, world: &Group) -> Result<()> {
        let joined = poll(Instant::now() + world.timeout(), || self.communicator()?.is_settled())?;
        let late = || format!("NCCL did not connect within {:?}", world.timeout()).into();
        joined.then_some(()).ok_or_else(late)
    }

    fn communicator(&self) -> Result<&Communicator> {
        self.communicator.as_ref().ok_or_else(|| "the NCCL communicator was aborted".into())
    }

    /// Swaps the lengths, and then the messages. Gives `false` if the deadline passed.
    fn round(
        &mut self,
        call: &Call<'_>,
        outgoing: &[Message],
        incoming: &mut [Message],
    ) -> Result<bool> {
        let deadline = Instant::now() + call.timeout();
        let mut lengths = vec![0; self.size];
        call.peers().for_each(|(at, rank)| lengths[rank.0] = outgoing[at].as_bytes().len() as u64);
        self.stream.upload(&self.lengths, &lengths)?;
        if !self.phase(call, &[], deadline)? {
            return Ok(false);
        }
        let heard = self.stream.to_vec(&self.heard)?;
        let mut end = 0;
        let mut place = |bytes: u64| {
            let start = usize::next_multiple_of(end, 16);
            end = start + bytes as usize;
            start..end
        };
        let places = call.peers().map(|(_, rank)| [lengths[rank.0], heard[rank.0]].map(&mut place));
        let places: Vec<_> = places.collect();
        if end > self.staging.len() {
            self.staging = self.stream.device().alloc(0)?;
            self.staging = self.stream.device().alloc(end + end / 4)?;
        }
        let mut swaps = Vec::with_capacity(places.len());
        for ((at, rank), place) in call.peers().zip(&places) {
            let [send, receive] = place.clone().map(|range| self.staging.slice(range));
            self.stream.upload(send, outgoing[at].as_bytes())?;
            swaps.push(Swap { peer: rank.0, send, receive });
        }
        if !self.phase(call, &swaps, deadline)? {
            return Ok(false);
        }
        for ((at, _), [_, range]) in call.peers().zip(places) {
            self.stream.download(incoming[at].resize(range.len()), self.staging.slice(range))?;
        }
        Ok(true)
    }

    /// Does `swaps` and then swaps the length words, which show afterwards who got that far.
    fn phase(&self, call: &Call<'_>, swaps: &[Swap<'_>], deadline: Instant) -> Result<bool> {
        let (communicator, stream) = (self.communicator()?, &self.stream);
        stream.fill_bytes(&self.heard, 0)?;
        let words = call.peers().map(|(_, Rank(peer))| {
            let [send, receive] =
                [&self.lengths, &self.heard].map(|words| words.slice(peer..=peer).cast());
            Swap { peer, send, receive }
        });
        let swaps = swaps.iter().copied().chain(words);
        // SAFETY: the buffers change only between phases, and a phase that fails ends in an abort.
        stream.device().with_current(|| unsafe { communicator.swap(stream, swaps) })??;
        poll(deadline, || Ok(communicator.is_settled()? && stream.is_idle()?))
    }

    /// Aborts the communicator, and so ends its kernels, unless the call was done `in_time`.
    fn conclude(&mut self, call: &Call<'_>, in_time: Result<bool>) -> Result<(), Error> {
        let error = match in_time {
            Ok(true) => return Ok(()),
            Ok(false) => match self.late_peer(call) {
                Some(rank) => call.timed_out(rank),
                None => call.failed(format!("a peer did not receive within {:?}", call.timeout())),
            },
            Err(cause) => call.failed(cause),
        };
        self.communicator = None;
        Err(error)
    }

    /// The peer whose word has not come, read beside the stream that is stuck. NCCL receives from
    /// the rank just below first, so of several the first in that order is the likeliest cause.
    fn late_peer(&self, call: &Call<'_>) -> Option<Rank> {
        let heard = self.stream.device().stream().ok()?.to_vec(&self.heard).ok()?;
        let silent = call.peers().map(|(_, rank)| rank).filter(|rank| heard[rank.0] == 0);
        silent.min_by_key(|rank| (self.rank.0 + self.size - rank.0) % self.size)
    }
}

fn start_up_failed(cause: impl ToString) -> Error {
    Error::Backend { operation: START_UP.to_owned(), cause: cause.to_string() }
}

impl Collective for Nccl {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn all_to_all(
        &mut self,
        call: &Call<'_>,
        outgoing: &mut [Message],
        incoming: &mut [Message],
    ) -> Result<(), Error> {
        let in_time = self.round(call, outgoing, incoming);
        self.conclude(call, in_time)
    }

    fn device(&self) -> Option<&Device> {
        Some(self.stream.device())
    }

    fn all_to_all_on_device(
        &mut self,
        call: &Call<'_>,
        stream: &Stream,
        outgoing: &[DeviceSlice<'_, u8>],
        incoming: &[DeviceSlice<'_, u8>],
    ) -> Result<(), Error> {
        let swap = |(at, Rank(peer))| Swap { peer, send: outgoing[at], receive: incoming[at] };
        let swaps: Vec<_> = call.peers().map(swap).collect();
        let in_time = || {
            self.stream.wait(&stream.mark()?)?;
            self.phase(call, &swaps, Instant::now() + call.timeout())
        };
        self.conclude(call, in_time())
    }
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
