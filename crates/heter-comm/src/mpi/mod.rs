//! Ranks that are processes of an MPI job.
//!
//! A collective of MPI's cannot be cancelled and does not tell who is late, so rounds are made of
//! non-blocking point-to-point messages, polled until the deadline.

mod notice;
mod round;

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use ::mpi::Threading;
use ::mpi::environment::{self, Universe};
use ::mpi::traits::Communicator;
use parking_lot::Mutex;

use crate::{Call, Collective, Error, Group, Launch, Message, Rank};

const START_UP: &str = "start-up";

/// This process's part in an MPI job. There is one per process, and it owns `MPI_COMM_WORLD`.
///
/// If it is dropped without [`finish`](Self::finish), MPI is not finalised, and the launcher ends
/// the other ranks when this process exits.
pub struct Mpi {
    world: Group,
    open: Arc<Mutex<bool>>,
    /// Dropping it finalises MPI, which waits for every rank with no deadline.
    universe: ManuallyDrop<Universe>,
    /// The thread that starts MPI must be the one that finalises it.
    not_send: std::marker::PhantomData<*const ()>,
}

impl Mpi {
    /// Starts MPI and learns the topology from the ranks' host names.
    ///
    /// `timeout` bounds every wait but the one inside `MPI_Init`, which only a watchdog thread that
    /// ends the process can bound.
    ///
    /// # Errors
    /// If MPI was started before, or the launcher started processes that MPI cannot find: it belongs
    /// to another MPI than the library does, or is `srun` without a PMI plugin.
    pub fn start(timeout: Duration) -> Result<Self, Error> {
        let failed = |cause: String| Error::Backend { operation: START_UP.to_owned(), cause };
        let (universe, threading) = ::mpi::initialize_with_threading(Threading::Serialized)
            .ok_or_else(|| failed("MPI was already started in this process".to_owned()))?;
        let universe = ManuallyDrop::new(universe);
        if threading < Threading::Serialized {
            return Err(failed("this MPI library lacks MPI_THREAD_SERIALIZED".to_owned()));
        }
        let (rank, size) = (universe.world().rank() as usize, universe.world().size() as usize);
        if let Some(launch) = Launch::detect().filter(|launch| launch.size != size) {
            return Err(failed(format!(
                "the launcher started {} processes, but MPI sees {size}: \
                 use the mpirun that comes with {}, or give srun a plugin that fits it, such as \
                 --mpi=pmix or --mpi=pmi2",
                launch.size,
                Self::library(),
            )));
        }
        let open = Arc::new(Mutex::new(true));
        let endpoint = Endpoint { rank: Rank(rank), size, open: Arc::clone(&open) };
        let host = environment::processor_name().unwrap_or_default();
        let world = Group::new(endpoint)?.with_timeout(timeout).with_host(&host)?;
        Ok(Self { world, open, universe, not_send: std::marker::PhantomData })
    }

    /// The name and version of the MPI library. It does not start MPI.
    pub fn library() -> String {
        let text = environment::library_version().unwrap_or_default();
        let name = text.split(['\n', ',', '\0']).next().unwrap_or_default();
        name.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// All ranks of the job.
    pub fn world(&self) -> Group {
        self.world.clone()
    }

    /// Waits for all ranks to get here, then finalises MPI. The groups fail from then on.
    pub fn finish(self) -> Result<(), Error> {
        self.world.barrier("shut-down")?;
        *self.open.lock() = false;
        drop(ManuallyDrop::into_inner(self.universe));
        Ok(())
    }
}

struct Endpoint {
    rank: Rank,
    size: usize,
    /// Whether MPI may be called. Holding the lock is what serialises the calls.
    open: Arc<Mutex<bool>>,
}

impl Collective for Endpoint {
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
        let mut open = self.open.lock();
        if !*open {
            return Err(call.failed("MPI has been finalised"));
        }
        if outgoing.iter().any(|message| message.as_bytes().len() > round::MAX_BYTES) {
            return Err(call.failed("MPI cannot send 16 GiB or more in one message"));
        }
        // The others know of a failed round already, so `abort` has nothing to add.
        round::run(call, outgoing, incoming).inspect_err(|_| *open = false)
    }

    fn abort(&mut self, cause: &Error) {
        let open = self.open.lock();
        if *open {
            notice::announce_failure(cause);
        }
    }

    fn check(&mut self, call: &Call<'_>, awaited: Rank) -> Result<(), Error> {
        let mut open = self.open.lock();
        if !*open {
            return Err(call.failed("MPI has been finalised"));
        }
        notice::check(call, awaited, false).inspect_err(|_| *open = false)
    }
}
