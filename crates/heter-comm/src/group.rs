//! A set of ranks, and the checked round of messages under every collective.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use heter_device::{Device, Stream};
use parking_lot::Mutex;

use crate::call_tag::{CallTag, first_outlier};
use crate::nccl::{Nccl, Parts};
use crate::{Call, Collective, Error, Message, Rank, Topology};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// One rank's view of a set of ranks: the whole job, its node, or its device on every node.
///
/// All members must make the same collective calls in the same order. Each call takes the name of
/// the `operation` that it serves, which appears in errors and must be the same on all members.
/// Clones and subgroups share one connection.
#[derive(Clone)]
pub struct Group {
    /// What carries device memory, if that does not pass through the host.
    pub(crate) nccl: Option<Arc<Mutex<Nccl>>>,
    shared: Arc<Shared>,
    ranks: Arc<[Rank]>,
    position: usize,
    topology: Topology,
    timeout: Duration,
}

struct Shared {
    link: Mutex<Connection>,
    /// Apart from the link, so that a watchdog can read it while a call waits.
    activity: Mutex<(Progress, Traffic)>,
    scratch: Mutex<[Vec<Message>; 2]>,
}

struct Connection {
    backend: Box<dyn Collective>,
    broken: Option<Error>,
    /// That of the current call. It is kept so that a round allocates nothing.
    description: String,
}

/// How far a rank has come, over all its groups.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// The rounds of messages that it has begun.
    pub rounds: u64,
    /// The operation of the last of them.
    pub operation: String,
    /// When that round began, if it is still waiting for others.
    pub waiting_since: Option<Instant>,
}

/// What a rank has sent, over all its groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Bytes sent to other ranks of its node.
    pub inner_bytes: u64,
    /// Bytes sent to other nodes.
    pub inter_bytes: u64,
}

impl Group {
    /// The deadline of each wait unless [`with_timeout`](Self::with_timeout) sets another.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

    /// All the ranks of `backend`, on one node.
    ///
    /// # Errors
    /// If the backend's rank is not below its size.
    pub fn new(backend: impl Collective + 'static) -> Result<Self, Error> {
        let (rank, size) = (backend.rank(), backend.size());
        if rank.0 >= size {
            return Err(Error::invalid("group", format!("{rank} is not one of {size} ranks")));
        }
        Ok(Self::over(Box::new(backend), Topology::one_node(size)))
    }

    pub(crate) fn over(backend: Box<dyn Collective>, topology: Topology) -> Self {
        let position = backend.rank().0;
        let shared = Shared {
            link: Mutex::new(Connection { backend, broken: None, description: String::new() }),
            activity: Mutex::default(),
            scratch: Mutex::default(),
        };
        let ranks = (0..topology.ranks()).map(Rank).collect();
        let (shared, timeout) = (Arc::new(shared), Self::DEFAULT_TIMEOUT);
        Self { nccl: None, shared, ranks, position, topology, timeout }
    }

    /// A job of one rank, whose collectives send nothing.
    pub fn alone() -> Self {
        crate::threads(Topology::one_node(1)).remove(0)
    }

    /// Bounds each wait of this group, and of those later taken from it.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(LONGEST_TIMEOUT), ..self }
    }

    /// Says how the job's ranks sit on nodes.
    ///
    /// # Errors
    /// If `topology` has another number of ranks than the job.
    pub fn with_topology(self, topology: Topology) -> Result<Self, Error> {
        let ranks = self.topology.ranks();
        if topology.ranks() != ranks {
            return Err(Error::invalid("topology", format!("{ranks} ranks are not {topology}")));
        }
        Ok(Self { topology, ..self })
    }

    /// Learns the topology from the name of each rank's `host`; a collective of the whole job.
    /// Unless ranks fill the hosts evenly and one after the other, each counts as a node.
    pub fn with_host(self, host: &str) -> Result<Self, Error> {
        let hosts = self.world().all_gather("start-up", host.as_bytes())?;
        self.with_topology(Topology::of_hosts(&hosts))
    }

    /// This rank in the job.
    pub fn rank(&self) -> Rank {
        self.ranks[self.position]
    }

    /// This rank's place among the members. In the whole job it is the rank's number.
    pub fn position(&self) -> usize {
        self.position
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    /// The members, by position.
    pub fn ranks(&self) -> &[Rank] {
        &self.ranks
    }

    /// How the job's ranks sit on nodes.
    pub fn topology(&self) -> Topology {
        self.topology
    }

    /// The deadline of each wait.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The whole job.
    pub fn world(&self) -> Self {
        self.subgroup(0, 1, self.topology.ranks())
    }

    /// The ranks of this node, by device.
    pub fn inner(&self) -> Self {
        let devices = self.topology.devices();
        self.subgroup(self.topology.node_of(self.rank()) * devices, 1, devices)
    }

    /// The ranks that hold this rank's device on each node, by node.
    pub fn inter(&self) -> Self {
        let topology = self.topology;
        self.subgroup(topology.device_of(self.rank()), topology.devices(), topology.nodes())
    }

    /// This rank alone.
    pub fn solo(&self) -> Self {
        self.subgroup(self.rank().0, 1, 1)
    }

    fn subgroup(&self, first: usize, stride: usize, size: usize) -> Self {
        let ranks = (0..size).map(|at| Rank(first + at * stride)).collect();
        Self { ranks, position: (self.rank().0 - first) / stride, ..self.clone() }
    }

    /// Counts that split `len` items among the members and differ by at most one.
    pub fn even_counts(&self, len: usize) -> Vec<usize> {
        let size = self.size();
        (0..size).map(|position| len / size + usize::from(position < len % size)).collect()
    }

    /// How far this rank has come. It answers while another thread waits in a collective.
    pub fn progress(&self) -> Progress {
        self.shared.activity.lock().0.clone()
    }

    /// What this rank has sent so far.
    pub fn traffic(&self) -> Traffic {
        self.shared.activity.lock().1
    }

    /// Gives up on the job, so that the other ranks fail with this `cause` and need not wait for
    /// their deadlines. Returns the first error that broke the job.
    pub fn abort(&self, operation: &str, cause: impl ToString) -> Error {
        let (rank, operation) = (self.rank(), operation.to_owned());
        self.shared.link.lock().fail(Error::Failed { rank, operation, cause: cause.to_string() })
    }

    /// Sends `outgoing[p]` to the member at position `p` and receives its message in `incoming[p]`:
    /// an all-to-all in one round, with no copy. `outgoing` is left empty, ready for reuse.
    pub fn exchange(
        &self,
        operation: &str,
        outgoing: &mut [Message],
        incoming: &mut [Message],
    ) -> Result<(), Error> {
        if (outgoing.len(), incoming.len()) != (self.size(), self.size()) {
            let reason = format!("an exchange needs a message for each of {} ranks", self.size());
            return Err(self.abort(operation, reason));
        }
        self.round(operation, format_args!("{operation}"), outgoing, incoming)
    }

    /// One round through the group's own buffers: `fill` writes the message for each position.
    pub(crate) fn round_with<R>(
        &self,
        operation: &str,
        kind: fmt::Arguments<'_>,
        mut fill: impl FnMut(usize, &mut Message),
        read: impl FnOnce(&[Message]) -> Option<R>,
    ) -> Result<R, Error> {
        let mut scratch = self.shared.scratch.lock();
        let [outgoing, incoming] = scratch.each_mut().map(|messages| {
            messages.resize_with(messages.len().max(self.size()), Message::default);
            &mut messages[..self.size()]
        });
        for (position, message) in outgoing.iter_mut().enumerate() {
            message.clear();
            fill(position, message);
        }
        self.round(operation, format_args!("{operation} ({kind})"), outgoing, incoming)?;
        read(incoming)
            .ok_or_else(|| self.abort(operation, "the backend delivered a broken message"))
    }

    fn round(
        &self,
        operation: &str,
        description: fmt::Arguments<'_>,
        outgoing: &mut [Message],
        incoming: &mut [Message],
    ) -> Result<(), Error> {
        let mut link = self.shared.link.lock();
        link.broken.clone().map_or(Ok(()), Err)?;
        std::mem::swap(&mut outgoing[self.position], &mut incoming[self.position]);
        if self.size() > 1 {
            link.description.clear();
            _ = link.description.write_fmt(description);
            let (call, tag) = (self.call(operation), CallTag::new(&link.description, self.size()));
            call.peers().for_each(|(at, _)| tag.attach(&mut outgoing[at]));
            self.record(&call, |at| outgoing[at].as_bytes().len());
            let outcome = link.backend.all_to_all(&call, outgoing, incoming);
            self.shared.activity.lock().0.waiting_since = None;
            let checked = outcome.and_then(|()| check_tags(&call, tag, incoming));
            checked.map_err(|error| link.fail(error))?;
            call.peers().for_each(|(at, _)| CallTag::detach(&mut incoming[at]));
        }
        outgoing.iter_mut().for_each(Message::clear);
        Ok(())
    }

    pub(crate) fn with_nccl(self, nccl: Option<Arc<Mutex<Nccl>>>) -> Self {
        Self { nccl, ..self }
    }

    /// The GPU whose memory goes to the other ranks' GPUs, if the group is [connected](Nccl::connect).
    pub fn nccl_device(&self) -> Option<Device> {
        self.nccl.as_ref().map(|nccl| nccl.lock().device().clone())
    }

    fn call<'a>(&'a self, operation: &'a str) -> Call<'a> {
        Call { operation, ranks: &self.ranks, position: self.position, timeout: self.timeout }
    }

    fn record(&self, call: &Call<'_>, bytes_to: impl Fn(usize) -> usize) {
        let (progress, traffic) = &mut *self.shared.activity.lock();
        progress.rounds += 1;
        call.operation.clone_into(&mut progress.operation);
        progress.waiting_since = Some(Instant::now());
        for (at, rank) in call.peers() {
            let near = self.topology.node_of(rank) == self.topology.node_of(self.rank());
            let bytes = if near { &mut traffic.inner_bytes } else { &mut traffic.inter_bytes };
            *bytes += bytes_to(at) as u64;
        }
    }
}

/// Sends `outgoing[p]` to the other member at position `p` over NCCL, after the work in `stream`, and
/// waits until its parts fill `incoming[p]`. Both ends of a part agree on its length.
///
/// It must follow a round of the group with no allocation and no free between.
pub fn swap_on_device(
    group: &Group,
    operation: &str,
    stream: &Stream,
    outgoing: &[Parts<'_>],
    incoming: &[Parts<'_>],
) -> Result<(), Error> {
    let mut link = group.shared.link.lock();
    link.broken.clone().map_or(Ok(()), Err)?;
    if group.size() == 1 {
        return Ok(());
    }
    let call = group.call(operation);
    let Some(nccl) = &group.nccl else { return Err(call.failed("the group has no NCCL")) };
    group.record(&call, |at| outgoing[at].iter().map(|part| part.len()).sum());
    let outcome = nccl.lock().swap(&call, &mut *link.backend, stream, outgoing, incoming);
    group.shared.activity.lock().0.waiting_since = None;
    outcome.map_err(|error| link.fail(error))
}

fn check_tags(call: &Call<'_>, ours: CallTag, incoming: &[Message]) -> Result<(), Error> {
    if call.peers().all(|(at, _)| CallTag::of(&incoming[at]) == ours) {
        return Ok(());
    }
    let mut tags: Vec<_> = incoming.iter().map(CallTag::of).collect();
    tags[call.position] = ours;
    first_outlier(&tags).map_or(Ok(()), |(odd, usual)| {
        Err(Error::OutOfOrder {
            rank: call.ranks[odd],
            operation: tags[odd].text(),
            other: call.ranks[usual],
            expected: tags[usual].text(),
        })
    })
}

impl Connection {
    fn fail(&mut self, error: Error) -> Error {
        if self.broken.is_none() {
            self.backend.abort(&error);
        }
        self.broken.get_or_insert(error).clone()
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Group({} among {} of {})", self.rank(), self.size(), self.topology)
    }
}
