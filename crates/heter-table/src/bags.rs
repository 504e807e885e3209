//! A batch of keys, which may be grouped into bags that each pool to one row.

use crate::Error;

/// How the rows of a bag become one. An empty bag gives zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// Their sum.
    Sum,
    /// Their sum, divided by the number of keys in the bag.
    Mean,
}

/// Groups the keys of a batch into bags.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Bags<'a> {
    /// Bag `i` holds the keys at `offsets[i]..offsets[i + 1]`.
    pub offsets: &'a [usize],
    /// How each bag is pooled.
    pub pooling: Pooling,
    /// A factor for the row of each key.
    pub weights: Option<&'a [f32]>,
}

impl<'a> Bags<'a> {
    /// Bags from their `offsets`, which rise from 0 to the number of keys: one more than bags.
    pub fn new(offsets: &'a [usize], pooling: Pooling) -> Self {
        Self { offsets, pooling, weights: None }
    }

    /// Multiplies the row of each key by its weight before pooling.
    #[must_use]
    pub fn weights(self, weights: &'a [f32]) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// The number of bags.
    pub fn len(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    /// Whether there are no bags.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Appends, for each key, the factor by which its bag's gradient reaches it.
    #[doc(hidden)]
    pub fn append_shares(&self, shares: &mut Vec<f32>) {
        if let (Pooling::Sum, [first, .., last]) = (self.pooling, self.offsets) {
            return match self.weights {
                Some(weights) => shares.extend(&weights[*first..*last]),
                None => shares.resize(shares.len() + last - first, 1.0),
            };
        }
        for bag in self.offsets.windows(2) {
            let divisor = self.divisor(bag[1] - bag[0]);
            let weight = |at: usize| self.weights.map_or(1.0, |weights| weights[at]);
            shares.extend((bag[0]..bag[1]).map(|at| weight(at) / divisor));
        }
    }

    #[inline(always)]
    pub(crate) fn divisor(&self, keys: usize) -> f32 {
        if self.pooling == Pooling::Mean { keys.max(1) as f32 } else { 1.0 }
    }

    /// Checks that the bags fit a batch of this many `keys`.
    #[doc(hidden)]
    pub fn check(&self, keys: usize) -> Result<(), Error> {
        let refuse = |reason: String| Err(Error::Bags(reason));
        match (self.offsets.first(), self.offsets.last()) {
            (Some(&0), Some(&last)) if last == keys => {}
            (Some(first), Some(last)) => {
                return refuse(format!(
                    "offsets run from {first} to {last}, expected 0 to {keys}, the number of keys"
                ));
            }
            _ => return refuse("there are no offsets, expected one more than bags".into()),
        }
        if let Some(bag) = self.offsets.windows(2).position(|bag| bag[0] > bag[1]) {
            let (start, end) = (self.offsets[bag], self.offsets[bag + 1]);
            return refuse(format!("offsets fall from {start} to {end} at bag {bag}"));
        }
        let Some(weights) = self.weights else { return Ok(()) };
        crate::error::check_length("weights", weights.len(), keys, 1)?;
        match weights.iter().position(|weight| !weight.is_finite()) {
            Some(at) => refuse(format!("weight {at} is {}, but must be finite", weights[at])),
            None => Ok(()),
        }
    }
}

/// The keys of one call, with their bags if it pools.
#[derive(Clone, Copy, Debug)]
pub struct KeyBatch<'a> {
    /// The keys, duplicates included.
    pub keys: &'a [u64],
    /// Their bags.
    pub bags: Option<Bags<'a>>,
}

impl<'a> KeyBatch<'a> {
    /// A batch with one row for each key.
    pub fn plain(keys: &'a [u64]) -> Self {
        Self { keys, bags: None }
    }

    /// The rows that a pull writes and a push reads: one for each bag, or else for each key.
    pub fn rows(&self) -> usize {
        self.bags.map_or(self.keys.len(), |bags| bags.len())
    }

    /// Checks the batch, and that the slice `what` of `len` values holds its rows.
    pub fn check(&self, what: &'static str, len: usize, width: usize) -> Result<(), Error> {
        check_size(self.keys.len().max(self.rows()))?;
        self.bags.map_or(Ok(()), |bags| bags.check(self.keys.len()))?;
        crate::error::check_length(what, len, self.rows(), width)
    }
}

/// Checks that `len` positions can be counted in 32 bits.
pub fn check_size(len: usize) -> Result<(), Error> {
    if len < u32::MAX as usize { Ok(()) } else { Err(Error::BatchTooLarge { len }) }
}
