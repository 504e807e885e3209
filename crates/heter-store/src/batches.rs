//! What callers give to one table in a step, in host slices or in device buffers.

use std::borrow::Cow;

use heter_device::{DeviceSlice, Stream};
use heter_table::internal::cuda::AnyBags;
use heter_table::internal::{KeyBatch, check_length, check_size, reserve};

use crate::error::{Error, Result};

/// One table's share of a call.
#[derive(Clone, Copy, Debug)]
pub enum Batches<'a, H> {
    /// In host slices.
    Host(H),
    /// In device buffers.
    Device(&'a [DeviceBatch<'a>]),
}

/// Keys on the host, and where their rows go.
pub type Read<'a> = (KeyBatch<'a>, &'a mut [f32]);

/// The batches of a pull.
pub(crate) type Reads<'a> = Batches<'a, Vec<Read<'a>>>;

/// The batches of a push. Those on the host have been merged into one.
pub(crate) type Gradients<'a> = Batches<'a, Update<'a>>;

/// The gradients of one push.
#[derive(Clone, Copy, Debug)]
pub struct Update<'a> {
    /// The keys.
    pub batch: KeyBatch<'a>,
    /// One row for each row of the batch.
    pub grads: &'a [f32],
    /// For CTR rows, the slot of each key. Of duplicates the first counts.
    pub slots: Option<&'a [i32]>,
    /// For admission, how many occurrences each key stands for, if they were summed beforehand.
    pub counts: Option<&'a [u32]>,
}

impl<'a> Update<'a> {
    /// The gradients of `batch`, and nothing more.
    pub fn new(batch: KeyBatch<'a>, grads: &'a [f32]) -> Self {
        Self { batch, grads, slots: None, counts: None }
    }

    /// Checks that every slice fits the keys, for rows of `width`.
    pub fn check(&self, width: usize) -> Result {
        self.batch.check("grads", self.grads.len(), width)?;
        let keys = self.batch.keys.len();
        self.slots.map_or(Ok(()), |all| check_length("slots", all.len(), keys, 1))?;
        Ok(self.counts.map_or(Ok(()), |all| check_length("counts", all.len(), keys, 1))?)
    }
}

/// A batch in the buffers of a caller, which `stream` orders.
#[derive(Clone, Copy, Debug)]
pub struct DeviceBatch<'a> {
    /// The stream that has written the inputs, and that will read the rows.
    pub stream: &'a Stream,
    /// The keys, duplicates included.
    pub keys: DeviceSlice<'a, u64>,
    /// Their bags.
    pub bags: Option<AnyBags<'a>>,
    /// Where a pull's rows go, or a push's gradients lie.
    pub values: DeviceSlice<'a, f32>,
    /// For CTR rows, the slot of each key.
    pub slots: Option<DeviceSlice<'a, i32>>,
    /// For admission, how many occurrences each key stands for, if they were summed beforehand.
    pub counts: Option<DeviceSlice<'a, u32>>,
}

impl DeviceBatch<'_> {
    /// Gives `keys` those of `batches`, unless it has them.
    pub(crate) fn download_keys(batches: &[Self], keys: &mut Cow<[u64]>) -> Result {
        for batch in if keys.is_empty() { batches } else { &[] } {
            keys.to_mut().extend(batch.stream.to_vec(batch.keys)?);
        }
        Ok(())
    }

    /// Checks that the parts of each of `batches` fit each other. `what` names their values.
    pub(crate) fn check_all(batches: &[Self], what: &'static str, width: usize) -> Result {
        check_size(batches.iter().map(|batch| batch.keys.len()).sum())?;
        for Self { stream, keys, bags, values, slots, .. } in batches {
            bags.map_or(Ok(()), |bags| bags.check(keys.len()))?;
            check_length(what, values.len(), bags.map_or(keys.len(), |bags| bags.count()), width)?;
            slots.map_or(Ok(()), |slots| check_length("slots", slots.len(), keys.len(), 1))?;
            let mut places = vec![("keys", keys.device()), (what, values.device())];
            places.extend(slots.map(|all| ("slots", all.device())));
            if let Some(AnyBags::Device(bags)) = bags {
                places.push(("offsets", bags.offsets.device()));
                places.extend(bags.weights.map(|all| ("weights", all.device())));
            }
            for (what, device) in places {
                let (found, expected) = (device.ordinal(), stream.device().ordinal());
                if found != expected {
                    return Err(heter_device::Error::WrongDevice { what, found, expected }.into());
                }
            }
        }
        Ok(())
    }
}

impl<'a, H> Batches<'a, H> {
    pub(crate) fn on_device(&self) -> &'a [DeviceBatch<'a>] {
        match self {
            Self::Host(_) => &[],
            Self::Device(batches) => batches,
        }
    }

    /// The number of keys and the bytes of values, given a way to count the keys and floats of `H`.
    fn sizes_by(&self, count: impl FnOnce(&H) -> (usize, usize)) -> (u64, u64) {
        let (keys, floats) = match self {
            Self::Host(host) => count(host),
            Self::Device(all) => sum(all.iter().map(|one| (one.keys.len(), one.values.len()))),
        };
        (keys as u64, (floats * size_of::<f32>()) as u64)
    }
}

fn sum(pairs: impl Iterator<Item = (usize, usize)>) -> (usize, usize) {
    pairs.fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1))
}

/// Checks `reads` for rows of `width`, and returns their keys as one list.
pub fn joined_keys<'a>(reads: &[Read<'a>], width: usize) -> Result<Cow<'a, [u64]>> {
    reads.iter().try_for_each(|(batch, out)| batch.check("out", out.len(), width))?;
    if let [(batch, _)] = reads {
        return Ok(batch.keys.into());
    }
    let (mut keys, len) = (Vec::new(), reads.iter().map(|(batch, _)| batch.keys.len()).sum());
    check_size(len)?;
    reserve(&mut keys, len)?;
    reads.iter().for_each(|(batch, _)| keys.extend_from_slice(batch.keys));
    Ok(keys.into())
}

impl<'a> Reads<'a> {
    /// Checks the batches for rows of `width`, and returns the keys on the host as one list.
    pub(crate) fn check(&self, width: usize) -> Result<Cow<'a, [u64]>> {
        match self {
            Self::Host(reads) => joined_keys(reads, width),
            Self::Device(all) => DeviceBatch::check_all(all, "out", width).map(|()| Cow::default()),
        }
    }

    /// The number of keys, and the bytes of their rows.
    pub(crate) fn sizes(&self) -> (u64, u64) {
        self.sizes_by(|all| sum(all.iter().map(|(batch, out)| (batch.keys.len(), out.len()))))
    }
}

impl Gradients<'_> {
    /// Checks the batches for rows of `width`, and returns whether they name slots.
    pub(crate) fn check(&self, width: usize) -> Result<bool> {
        let batches = match self {
            Self::Host(update) => return update.check(width).map(|()| update.slots.is_some()),
            Self::Device(batches) => batches,
        };
        DeviceBatch::check_all(batches, "grads", width)?;
        let slots = batches.iter().any(|batch| batch.slots.is_some());
        if slots && batches.iter().any(|batch| batch.slots.is_none() && !batch.keys.is_empty()) {
            return Err(Error::option("slots", "one step has pushes with and without them"));
        }
        Ok(slots)
    }

    /// The number of keys, and the bytes of their gradients.
    pub(crate) fn sizes(&self) -> (u64, u64) {
        self.sizes_by(|update| (update.batch.keys.len(), update.grads.len()))
    }
}
