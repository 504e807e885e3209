//! The bags of a batch on a GPU: copied there from the host, or checked where they lie.

use heter_device::{DeviceSlice, PinnedBuffer, Stream};
use heter_kernels::internal::{self as args, CheckBags, CopyWords, Ptr};

use super::{Queue, Report, Result, Scratch, check_size};
use crate::error::check_length;
use crate::{Bags, Error, Pooling};

/// [`Bags`] whose offsets and weights lie on a GPU. A kernel checks them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DeviceBags<'a> {
    /// Bag `i` holds the keys at `offsets[i]..offsets[i + 1]`.
    pub offsets: DeviceSlice<'a, u64>,
    /// How each bag is pooled.
    pub pooling: Pooling,
    /// A factor for the row of each key.
    pub weights: Option<DeviceSlice<'a, f32>>,
}

impl<'a> DeviceBags<'a> {
    /// Bags from their `offsets`, which rise from 0 to the number of keys: one more than bags.
    pub fn new(offsets: impl Into<DeviceSlice<'a, u64>>, pooling: Pooling) -> Self {
        Self { offsets: offsets.into(), pooling, weights: None }
    }

    /// Multiplies the row of each key by its weight before pooling.
    #[must_use]
    pub fn weights(self, weights: impl Into<DeviceSlice<'a, f32>>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }
}

/// The bags of a batch in device buffers.
#[derive(Clone, Copy, Debug)]
pub enum AnyBags<'a> {
    /// In host slices.
    Host(Bags<'a>),
    /// On the batch's device.
    Device(DeviceBags<'a>),
}

/// A copy of some bags in host memory.
pub struct OwnedBags {
    offsets: Vec<usize>,
    pooling: Pooling,
    weights: Option<Vec<f32>>,
}

impl OwnedBags {
    /// The bags, which are not checked yet.
    pub fn bags(&self) -> Bags<'_> {
        Bags { offsets: &self.offsets, pooling: self.pooling, weights: self.weights.as_deref() }
    }
}

impl AnyBags<'_> {
    /// The number of bags.
    pub fn count(&self) -> usize {
        match self {
            Self::Host(bags) => bags.len(),
            Self::Device(bags) => bags.offsets.len().saturating_sub(1),
        }
    }

    /// Checks against a batch of this many `keys` all that the host can see.
    pub fn check(&self, keys: usize) -> Result {
        match self {
            Self::Host(bags) => bags.check(keys),
            Self::Device(bags) if bags.offsets.is_empty() => Bags::new(&[], bags.pooling).check(0),
            Self::Device(bags) if bags.offsets.len() == 1 && keys > 0 => {
                Err(Error::Bags(format!("one offset makes no bag, for {keys} keys")))
            }
            Self::Device(bags) => {
                bags.weights.map_or(Ok(()), |all| check_length("weights", all.len(), keys, 1))
            }
        }
    }

    /// Copies them to the host, after the work in `stream`.
    pub fn to_host(self, stream: &Stream) -> Result<OwnedBags> {
        Ok(match self {
            Self::Host(Bags { offsets, pooling, weights }) => {
                OwnedBags { offsets: offsets.into(), pooling, weights: weights.map(Vec::from) }
            }
            // CUDA has 64-bit hosts only, where a `usize` is a `u64`.
            Self::Device(DeviceBags { offsets, pooling, weights }) => OwnedBags {
                offsets: stream.to_vec(offsets.cast())?,
                pooling,
                weights: weights.map(|all| stream.to_vec(all)).transpose()?,
            },
        })
    }
}

/// What a batch's bags need on their way to the kernels.
#[derive(Default)]
pub struct BagBuffers {
    /// The offsets and then the weights of bags from the host.
    copy: Option<Scratch<u32>>,
    /// They take turns, so that a pull and its push need no wait. Each has the round that read it last.
    staging: [Option<(PinnedBuffer<u32>, u64)>; 2],
    refused: Option<Report>,
    /// Bags on the device whose check the host has not heard of, and their number of keys.
    unconfirmed: Option<(args::Bags, usize)>,
}

impl BagBuffers {
    /// Records copying or checking the `bags` of `keys` keys, which have passed [`AnyBags::check`].
    /// No kernel may pool them before [`Self::confirm`].
    pub fn take(
        &mut self,
        queue: &mut Queue,
        bags: Option<AnyBags>,
        keys: usize,
    ) -> Result<Option<args::Bags>> {
        self.unconfirmed = None;
        let Some(bags) = bags else { return Ok(None) };
        check_size(bags.count())?;
        let (offsets, weights, pooling) = match bags {
            AnyBags::Host(bags) => {
                let (offsets, weights) = self.upload(queue, bags)?;
                (offsets, weights, bags.pooling)
            }
            AnyBags::Device(DeviceBags { offsets, pooling, weights }) => {
                let weights = Ptr::new(weights.map_or(0, |all| all.address()));
                (Ptr::new(offsets.address()), weights, pooling)
            }
        };
        let (len, mean) = (bags.count() as u32, pooling == Pooling::Mean);
        let taken = args::Bags { offsets, weights, len, mean };
        if let AnyBags::Device(_) = bags {
            let refused = match &self.refused {
                Some(refused) => refused.ptr(),
                None => self.refused.insert(Report::new(queue, 1)?).ptr(),
            };
            let check = CheckBags { bags: taken, refused, len: keys as u32 };
            // SAFETY: there is one more offset than bags, and a weight for each key or none.
            unsafe { queue.run(keys.max(bags.count() + 1), check) };
            self.unconfirmed = Some((taken, keys));
        }
        Ok(Some(taken))
    }

    /// Whether [`Self::confirm`] would wait.
    pub fn is_unconfirmed(&self) -> bool {
        self.unconfirmed.is_some()
    }

    /// Waits for the check of bags that lie on the device, in the call that took them. Only those
    /// that fail it come to the host, which says what is wrong.
    pub fn confirm(&mut self, queue: &mut Queue) -> Result {
        let (Some((bags, keys)), Some(refused)) = (self.unconfirmed.take(), &mut self.refused)
        else {
            return Ok(());
        };
        if !refused.take_flag(queue)? {
            return Ok(());
        }
        let stream = queue.stream()?;
        let (device, weights) = (stream.device(), bags.weights.address());
        // SAFETY: these are the caller's buffers, which live until its call returns.
        let (offsets, weights) = unsafe {
            let offsets =
                DeviceSlice::from_raw(device, bags.offsets.address(), bags.len as usize + 1);
            (offsets, (weights != 0).then(|| DeviceSlice::from_raw(device, weights, keys)))
        };
        let bags = AnyBags::Device(DeviceBags { offsets, pooling: Pooling::Sum, weights });
        bags.to_host(stream)?.bags().check(keys)
    }

    /// The size of its buffer on the device.
    pub fn bytes(&self) -> usize {
        self.copy.as_ref().map_or(0, Scratch::bytes)
    }

    /// A kernel fetches the bags from pinned memory: the driver may make a copy from any other wait
    /// for the stream.
    fn upload(&mut self, queue: &mut Queue, bags: Bags) -> Result<(Ptr<u64>, Ptr<f32>)> {
        let offsets: &[u32] = bytemuck::cast_slice(bags.offsets);
        let weights: &[u32] = bytemuck::cast_slice(bags.weights.unwrap_or_default());
        let len = offsets.len() + weights.len();
        check_size(len / 2)?;
        let to = match &mut self.copy {
            Some(copy) => copy.fit(queue, len)?,
            None => self.copy.insert(Scratch::new(queue)?).fit(queue, len)?,
        };
        self.staging.swap(0, 1);
        self.staging[0].iter().try_for_each(|&(_, round)| queue.wait_for(round))?;
        let mut pinned = match self.staging[0].take() {
            Some((pinned, _)) if pinned.len() >= len => pinned,
            _ => queue.device().pinned(len + len / 8)?,
        };
        let (first, second) = pinned.host_mut()?[..len].split_at_mut(offsets.len());
        first.copy_from_slice(offsets);
        second.copy_from_slice(weights);
        let from = Ptr::new(pinned.address());
        // SAFETY: both hold `len` words, and the host leaves its own alone until this round is done.
        unsafe { queue.run(len, CopyWords { to, from, len: len as u32 }) };
        self.staging[0] = Some((pinned, queue.round()));
        Ok((to.cast(), bags.weights.map_or(Ptr::NULL, |_| to.skip(offsets.len()).cast())))
    }
}
