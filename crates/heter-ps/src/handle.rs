//! One caller for each device, whose calls merge into one step.

mod device;

use std::sync::Arc;
use std::time::Duration;

use heter_comm::internal::agree;
use heter_comm::{Group, Message, Topology};
use heter_store::Pushed;
use heter_store::internal::{Loan, Update};
use heter_table::internal::Batch;
use heter_table::{Bags, Pooling};
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::verdict::{Outcome, Verdict};
use crate::{HeterPs, Pull, Push};

/// The seat of one device's thread at a server. See [`HeterPs::handles`].
///
/// All handles must make the same calls in the same order, with any keys or none. Errors call the
/// handle with index `i` rank `i`. A handle that is dropped makes the others' next call fail.
pub struct Handle<'a> {
    server: &'a HeterPs,
    group: Group,
    /// The current call of each handle. The first handle serves them while the others wait.
    desks: Arc<[Mutex<Desk>]>,
    /// The same for calls on device buffers.
    loans: Arc<[Loan]>,
}

/// Copies of one handle's requests. Those beyond `len` keep their memory for later calls.
#[derive(Default)]
struct Desk {
    requests: Vec<Request>,
    len: usize,
}

#[derive(Default)]
struct Request {
    table: String,
    keys: Vec<u64>,
    pooling: Option<Pooling>,
    offsets: Vec<usize>,
    weights: Option<Vec<f32>>,
    slots: Option<Vec<i32>>,
    /// The gradients of a push, or the rows of a pull.
    values: Vec<f32>,
}

impl HeterPs {
    /// One handle for each device, in the order of the [resource](Self::resource), to give to a
    /// thread each. Their pulls form one batch, and their pushes merge, in handle order, into one
    /// step: the same bits as one [`push_many`](Self::push_many) of them all.
    ///
    /// ```
    /// use heter_ps::{HeterPs, Init, Resource, Sgd, TableConfig};
    ///
    /// let table = TableConfig::new("ads", 1).optimizer(Sgd::new(1.0)).init(Init::Zeros);
    /// let ps = HeterPs::builder().resource(Resource::cpu(2)).table(table).build()?;
    /// std::thread::scope(|scope| {
    ///     for mut handle in ps.handles()? {
    ///         scope.spawn(move || handle.push_sparse("ads", &[7], &[1.0]).unwrap());
    ///     }
    ///     Ok::<(), heter_ps::Error>(())
    /// })?;
    /// assert_eq!(ps.counters("ads")?.pushes, 1);
    /// # Ok::<(), heter_ps::Error>(())
    /// ```
    pub fn handles(&self) -> Result<Vec<Handle<'_>>> {
        let groups = heter_comm::threads(Topology::new(1, self.resource.shards())?);
        let desks: Arc<[_]> = groups.iter().map(|_| Mutex::default()).collect();
        let loans: Arc<[_]> = groups.iter().map(|_| Loan::default()).collect();
        let handle =
            |group| Handle { server: self, group, desks: desks.clone(), loans: loans.clone() };
        Ok(groups.into_iter().map(handle).collect())
    }
}

impl Handle<'_> {
    /// The position of this handle's device in the server's list.
    pub fn index(&self) -> usize {
        self.group.position()
    }

    /// Bounds each wait for the other handles. The default is [`Group::DEFAULT_TIMEOUT`].
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { group: self.group.with_timeout(timeout), ..self }
    }

    /// This handle's part of one [`HeterPs::pull_sparse`].
    pub fn pull_sparse(&mut self, table: &str, keys: &[u64], out: &mut [f32]) -> Result {
        self.pull_many(&mut [Pull::new(table, keys, out)])
    }

    /// This handle's part of one [`HeterPs::lookup`].
    pub fn lookup(&mut self, table: &str, keys: &[u64], out: &mut [f32]) -> Result {
        self.lookup_many(&mut [Pull::new(table, keys, out)])
    }

    /// This handle's part of one [`HeterPs::push_sparse`].
    pub fn push_sparse(&mut self, table: &str, keys: &[u64], grads: &[f32]) -> Result<Pushed> {
        self.push_many(&[Push::new(table, keys, grads)])
    }

    /// This handle's part of one [`HeterPs::pull_many`].
    pub fn pull_many(&mut self, pulls: &mut [Pull]) -> Result {
        self.read("pull_sparse", pulls, HeterPs::pull_many)
    }

    /// This handle's part of one [`HeterPs::lookup_many`].
    pub fn lookup_many(&mut self, pulls: &mut [Pull]) -> Result {
        self.read("lookup", pulls, HeterPs::lookup_many)
    }

    /// This handle's part of one [`HeterPs::push_many`].
    pub fn push_many(&mut self, pushes: &[Push]) -> Result<Pushed> {
        let written = self.write_down(pushes, |Push { table, update }, request| {
            self.server.read(table, |table| update.check(table.width()))?;
            request.set(table, update.batch);
            update.grads.clone_into(&mut request.values);
            refill(&mut request.slots, update.slots);
            Ok(())
        });
        self.serve("push_sparse", written, |requests| {
            self.server.push_many(&requests.into_iter().map(|own| own.push()).collect::<Vec<_>>())
        })
    }

    fn read(
        &mut self,
        operation: &'static str,
        pulls: &mut [Pull],
        call: impl FnOnce(&HeterPs, &mut [Pull]) -> Result,
    ) -> Result {
        let written = self.write_down(pulls, |Pull { table, batch, out }, request| {
            self.server.read(table, |table| Ok(batch.check("out", out.len(), table.width())?))?;
            request.set(table, *batch);
            request.values.resize(out.len(), 0.0);
            Ok(())
        });
        self.serve(operation, written, |requests| {
            let mut all: Vec<_> = requests.into_iter().map(Request::pull).collect();
            call(self.server, &mut all).map(|()| Pushed::Applied)
        })?;
        let desk = self.desks[self.index()].lock();
        pulls
            .iter_mut()
            .zip(&desk.requests)
            .for_each(|(to, from)| to.out.copy_from_slice(&from.values));
        Ok(())
    }

    fn write_down<T>(&self, parts: &[T], copy: impl Fn(&T, &mut Request) -> Result) -> Result {
        let Desk { requests, len } = &mut *self.desks[self.index()].lock();
        requests.resize_with(requests.len().max(parts.len()), Request::default);
        *len = parts.len();
        parts.iter().zip(requests).try_for_each(|(part, request)| copy(part, request))
    }

    /// Once every handle has `written` its requests down, has the first `call` the server on all.
    fn serve(
        &self,
        operation: &'static str,
        written: Result,
        call: impl FnOnce(Vec<&mut Request>) -> Result<Pushed>,
    ) -> Result<Pushed> {
        agree(&self.group, operation, written)?;
        let mut outcome = Outcome::new(operation, self.group.rank(), &self.server.names);
        if self.index() == 0 {
            let mut desks: Vec<_> = self.desks.iter().map(Mutex::lock).collect();
            let desks = desks.iter_mut().map(|desk| &mut **desk);
            let requests = desks.flat_map(|desk| &mut desk.requests[..desk.len]).collect();
            if outcome.note(call(requests)) == Some(Pushed::Skipped) {
                outcome.learn(Verdict::Skip);
            }
        }
        let [mut outgoing, mut incoming] =
            std::array::from_fn(|_| vec![Message::default(); self.group.size()]);
        outgoing.iter_mut().for_each(|message| outcome.verdict.write(message));
        self.group.exchange(operation, &mut outgoing, &mut incoming)?;
        let verdict = Verdict::read(&mut incoming[0].sections());
        outcome
            .learn(verdict.ok_or_else(|| Error::from(self.group.abort(operation, "no verdict")))?);
        outcome.result()?;
        Ok(if outcome.is_well() { Pushed::Applied } else { Pushed::Skipped })
    }
}

impl std::fmt::Debug for Handle<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Handle({} of {})", self.index(), self.group.size())
    }
}

impl Request {
    fn set(&mut self, table: &str, batch: Batch) {
        table.clone_into(&mut self.table);
        batch.keys.clone_into(&mut self.keys);
        self.pooling = batch.bags.map(|bags| bags.pooling);
        batch.bags.map_or(&[][..], |bags| bags.offsets).clone_into(&mut self.offsets);
        refill(&mut self.weights, batch.bags.and_then(|bags| bags.weights));
    }

    /// The table, the batch, the values and the slots.
    fn parts(&mut self) -> (&str, Batch<'_>, &mut [f32], Option<&[i32]>) {
        let bags = self.pooling.map(|pooling| {
            let bags = Bags::new(&self.offsets, pooling);
            self.weights.as_deref().map_or(bags, |weights| bags.weights(weights))
        });
        (&self.table, Batch { keys: &self.keys, bags }, &mut self.values, self.slots.as_deref())
    }

    fn pull(&mut self) -> Pull<'_> {
        let (table, batch, out, _) = self.parts();
        Pull { table, batch, out }
    }

    fn push(&mut self) -> Push<'_> {
        let (table, batch, grads, slots) = self.parts();
        Push { table, update: Update { slots, ..Update::new(batch, grads) } }
    }
}

fn refill<T: Clone>(to: &mut Option<Vec<T>>, from: Option<&[T]>) {
    match from {
        Some(from) => from.clone_into(to.get_or_insert_default()),
        None => *to = None,
    }
}
