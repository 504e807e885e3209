//! One table's batches on their way between the GPUs of a job's ranks, as far as that is work for
//! this rank's GPU. Whoever joins the ranks carries the [`Piece`]s.
//!
//! The way has one leg or two. On each, the distinct keys of every batch go to their owners, and
//! what arrives is the batch of the next. Rows come back by the same legs.

use std::sync::Arc;

use bytemuck::Pod;
use heter_device::{DeviceSlice, Stream};
use heter_table::internal::Peak;
use heter_table::internal::cuda::args::{Count, Ptr, Rows};
use heter_table::internal::cuda::{Gpu, Picked, Queue, Scratch, copy_rows};

use super::intake::{GpuBatch, Intake};
use super::route::{Inbox, Route};
use crate::Table;
use crate::batches::{Batches, DeviceBatch, Read, Update};
use crate::error::{Error, Result};

/// What this rank's callers give one table in a call.
pub enum Input<'a> {
    /// Keys on the host, and where their rows go.
    Reads(Vec<Read<'a>>),
    /// Gradients on the host.
    Update(Update<'a>),
    /// Either, in device buffers.
    Device(Vec<DeviceBatch<'a>>),
}

impl<'a> Input<'a> {
    /// The batches that lie in device buffers.
    pub fn on_device(&self) -> &[DeviceBatch<'a>] {
        if let Self::Device(batches) = self { batches } else { &[] }
    }
}

/// Rows of `width` words that cross a leg side by side.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    /// The words.
    pub words: DeviceSlice<'a, u32>,
    width: usize,
}

fn piece<T: Pod>(buffer: &Scratch<T>, (start, len): (usize, usize), width: usize) -> Piece<'_> {
    let words = buffer.slice(start * width, len * width).cast();
    Piece { words, width: width * size_of::<T>() / 4 }
}

/// The way that a leg is crossed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// To the owners go the keys, and all that a push has for them.
    Out,
    /// The rows come back.
    Back,
}

/// The keys of one batch for one owner.
#[derive(Clone, Copy)]
pub struct Share {
    /// How many there are.
    pub len: usize,
    /// Whether they have slots.
    pub has_slots: bool,
}

struct Leg {
    /// The owners split each of this many ranges of the hash.
    owners: usize,
    ranges: usize,
    /// The batches that set out, with the counts of their keys or null. Each has a route.
    batches: Vec<(GpuBatch, Ptr<u32>)>,
    routes: Vec<Route>,
    inbox: Inbox,
    counts: Scratch<u32>,
    /// For each member, where each of its shares starts in the inbox, and its length.
    arrived: Vec<Vec<(usize, usize)>>,
}

/// The buffers of one table.
pub struct Relay {
    /// Dropping it waits for its work, so it comes before the buffers.
    queue: Queue,
    gpu: Arc<Gpu>,
    width: usize,
    is_push: bool,
    /// Whether a push counts the occurrences of its keys, for admission.
    is_counted: bool,
    intakes: Vec<Intake>,
    legs: Vec<Leg>,
    peak: Peak,
}

impl Leg {
    fn new(queue: &Queue, (owners, ranges): (usize, usize)) -> Result<Self> {
        let (inbox, counts) = (Inbox::new(queue)?, Scratch::new(queue)?);
        let (batches, routes, arrived) = Default::default();
        Ok(Self { owners, ranges, batches, routes, inbox, counts, arrived })
    }
}

impl Relay {
    /// A way of `legs`, each with its number of owners and the ranges of the hash that they split.
    pub fn new(gpu: &Arc<Gpu>, legs: &[(usize, usize)]) -> Result<Self> {
        let (queue, gpu) = (Queue::new(gpu), gpu.clone());
        let legs = legs.iter().map(|&leg| Leg::new(&queue, leg)).collect::<Result<_>>()?;
        let (width, is_push, is_counted, intakes, peak) = Default::default();
        Ok(Self { queue, gpu, width, is_push, is_counted, intakes, legs, peak })
    }

    /// The stream of all its work.
    pub fn stream(&self) -> &Stream {
        self.gpu.stream()
    }

    /// Checks and takes the `input` of a call on `table`. The stream waits for those of its callers.
    pub fn begin(&mut self, table: &Table, input: &Input, is_push: bool) -> Result {
        let width = table.width();
        let on_host: Vec<_> = match input {
            Input::Reads(reads) => {
                reads.iter().try_for_each(|(batch, out)| batch.check("out", out.len(), width))?;
                reads.iter().map(|(batch, _)| Update::new(*batch, &[])).collect()
            }
            Input::Update(update) => update.check(width).map(|()| vec![*update])?,
            Input::Device(all) if is_push => {
                Batches::<Update>::Device(all).check(width).map(|_| Vec::new())?
            }
            Input::Device(all) => DeviceBatch::check_all(all, "out", width).map(|()| Vec::new())?,
        };
        let lens = on_host.iter().map(|one| one.batch.keys.len());
        if self.peak.has_passed(lens.chain(input.on_device().iter().map(|b| b.keys.len())).sum()) {
            self.queue.wait()?;
            self.intakes.clear();
            for leg in &mut self.legs {
                *leg = Leg::new(&self.queue, (leg.owners, leg.ranges))?;
            }
        }
        (self.width, self.is_push) = (width, is_push);
        self.is_counted = is_push && table.config().options.admit_after.is_some();
        let count = on_host.len() + input.on_device().len();
        while self.intakes.len() < count {
            self.intakes.push(Intake::new(&self.queue)?);
        }
        for (intake, update) in self.intakes.iter_mut().zip(on_host) {
            intake.take_host(&mut self.queue, update, width)?;
        }
        for (intake, batch) in self.intakes.iter_mut().zip(input.on_device()) {
            let device = batch.stream.device();
            if device.ordinal() != self.queue.device().ordinal() {
                return Err(Error::option(
                    "stream",
                    format!("no shard lies on its device, {device}"),
                ));
            }
            intake.take_device(&mut self.queue, batch, width)?;
        }
        self.legs[0].batches = self.intakes[..count].iter().map(|i| (i.batch, Ptr::NULL)).collect();
        Ok(())
    }

    /// Records sorting the distinct keys that set out on `leg` by owner.
    pub fn route(&mut self, leg: usize) -> Result {
        if let Some(Leg { inbox, counts, .. }) = self.legs[..leg].last() {
            self.legs[leg].batches = vec![(inbox.batch, counts.ptr())];
        }
        let (queue, Leg { owners, ranges, batches, routes, .. }) =
            (&mut self.queue, &mut self.legs[leg]);
        while routes.len() < batches.len() {
            routes.push(Route::new(queue, *owners)?);
        }
        routes
            .iter_mut()
            .zip(batches)
            .try_for_each(|(to, (batch, _))| to.plan(queue, batch, *ranges))
    }

    /// Waits for the size of each owner's share, and for the check of the callers' bags.
    pub fn count(&mut self, leg: usize) -> Result {
        let (queue, Leg { batches, routes, .. }) = (&mut self.queue, &mut self.legs[leg]);
        let mut intakes = self.intakes.iter_mut().take(if leg == 0 { batches.len() } else { 0 });
        intakes.try_for_each(|intake| intake.bags.confirm(queue))?;
        routes.iter_mut().zip(batches).try_for_each(|(route, (batch, _))| route.count(queue, batch))
    }

    /// Records summing the gradients of a push by key.
    pub fn sum(&mut self, leg: usize) -> Result {
        let (queue, Leg { batches, routes, .. }) = (&mut self.queue, &mut self.legs[leg]);
        for (route, (batch, counts)) in routes.iter_mut().zip(batches).filter(|_| self.is_push) {
            let sums = route.sum(queue, batch)?;
            if self.is_counted {
                route.count_keys(queue, sums, *counts)?;
            }
        }
        Ok(())
    }

    /// What each batch has for `owner`, once it is counted.
    pub fn shares(&self, leg: usize, owner: usize) -> impl Iterator<Item = Share> {
        let Leg { batches, routes, .. } = &self.legs[leg];
        routes.iter().zip(batches).map(move |(route, (batch, _))| Share {
            len: route.share(owner).1,
            has_slots: batch.has_slots(),
        })
    }

    /// Makes room for the `shares` of each member, which have slots all or none.
    pub fn open(&mut self, leg: usize, shares: &[Vec<Share>]) -> Result {
        let (Leg { inbox, counts, arrived, .. }, mut end) = (&mut self.legs[leg], 0);
        let mut place = |share: &Share| {
            end += share.len;
            (end - share.len, share.len)
        };
        *arrived = shares.iter().map(|own| own.iter().map(&mut place).collect()).collect();
        let has_slots = shares.iter().flatten().any(|share| share.has_slots && share.len > 0);
        inbox.open(&mut self.queue, (end, self.width), has_slots)?;
        counts.fit(&mut self.queue, if self.is_counted { end } else { 0 })?;
        Ok(())
    }

    /// This rank's end of what crosses between it as a sender and `owner`.
    pub fn at_sender(&self, leg: usize, owner: usize, direction: Direction) -> Vec<Piece<'_>> {
        let Leg { batches, routes, .. } = &self.legs[leg];
        let pieces = routes.iter().zip(batches).flat_map(|(route, (batch, _))| {
            let slots = batch.has_slots().then_some(&route.slots);
            let buffers = (&route.partition.keys, &route.values, slots, &route.counts);
            self.pieces(direction, route.share(owner), buffers)
        });
        pieces.collect()
    }

    /// This rank's end of what crosses between it as an owner and `member`.
    pub fn at_owner(&self, leg: usize, member: usize, direction: Direction) -> Vec<Piece<'_>> {
        let Leg { inbox, counts, arrived, .. } = &self.legs[leg];
        let slots = inbox.batch.has_slots().then_some(&inbox.slots);
        let buffers = (&inbox.keys, &inbox.values, slots, counts);
        arrived[member].iter().flat_map(|&share| self.pieces(direction, share, buffers)).collect()
    }

    fn pieces<'a>(
        &self,
        direction: Direction,
        share: (usize, usize),
        (keys, values, slots, counts): Buffers<'a>,
    ) -> Vec<Piece<'a>> {
        let mut pieces = Vec::new();
        if share.1 > 0 && direction == Direction::Out {
            pieces.push(piece(keys, share, 1));
            pieces.extend(slots.map(|slots| piece(slots, share, 1)));
            pieces.extend(self.is_counted.then(|| piece(counts, share, 1)));
        }
        if share.1 > 0 && (self.is_push || direction == Direction::Back) {
            pieces.push(piece(values, share, self.width));
        }
        pieces
    }

    /// Records copying what this rank, which is `member` and `owner`, has for itself.
    pub fn keep(&mut self, leg: usize, (member, owner): (usize, usize), direction: Direction) {
        let rows =
            |piece: &Piece| Rows::packed(Ptr::<u32>::new(piece.words.address()), piece.width);
        let ends = self.at_sender(leg, owner, direction).into_iter();
        let ends = ends.zip(self.at_owner(leg, member, direction));
        let copies =
            ends.map(|(near, far)| (rows(&near), rows(&far), near.words.len() / near.width));
        for (near, far, len) in copies.collect::<Vec<_>>() {
            let (to, from) = if direction == Direction::Out { (far, near) } else { (near, far) };
            let (words, len) = (to.stride as usize, Count::known(len));
            copy_rows(&mut self.queue, Picked::each(to), Picked::each(from), words, len);
        }
    }

    /// What has arrived by `leg`, as a batch for the table.
    pub fn arrived(&self, leg: usize) -> DeviceBatch<'_> {
        let Leg { inbox, counts, .. } = &self.legs[leg];
        let len = inbox.batch.len;
        DeviceBatch {
            stream: self.stream(),
            keys: inbox.keys.slice(0, len),
            bags: None,
            values: inbox.values.slice(0, len * self.width),
            slots: inbox.batch.has_slots().then(|| inbox.slots.slice(0, len).cast()),
            counts: self.is_counted.then(|| counts.slice(0, len)),
        }
    }

    /// Records writing the rows of the batches that set out on `leg`, from those that came back.
    pub fn expand(&mut self, leg: usize) {
        let Leg { batches, routes, .. } = &self.legs[leg];
        routes
            .iter()
            .zip(batches)
            .for_each(|(route, (batch, _))| route.expand(&mut self.queue, batch));
    }

    /// Launches all that is recorded.
    pub fn flush(&mut self) -> Result {
        Ok(self.queue.flush()?)
    }

    /// Waits for the rows of the reads of `input` that are on the host.
    pub fn download(&mut self, input: &mut Input) -> Result {
        let Input::Reads(reads) = input else { return Ok(()) };
        let mut reads = self.intakes.iter().zip(reads);
        reads.try_for_each(|(intake, (_, out))| intake.download(&mut self.queue, out))
    }
}

/// The keys, values, slots and counts at one end of a leg.
type Buffers<'a> = (&'a Scratch<u64>, &'a Scratch<f32>, Option<&'a Scratch<u32>>, &'a Scratch<u32>);
