//! The other processes that hold parts of a table, as far as its limit needs them.

use crate::error::{Error, Result};
use crate::store::{Victim, keep_lowest};

/// All the parts of one table. Each part makes the same calls in the same order.
pub trait Peers: Send + Sync {
    /// The number of parts, each of which holds an equal range of the owner hash.
    fn parts(&self) -> usize;

    /// Every part's `own` words, one part after another.
    fn all_gather(&self, own: &[u64]) -> Result<Vec<u64>>;

    /// Ends a call that may have gathered. After a `failure` of this part it takes the place of the
    /// others' next [`Self::all_gather`] or `close`, and that gather fails with [`Error::Peers`].
    fn close(&self, failure: Option<&Error>);
}

/// A table that is all in this process.
pub(crate) struct Alone;

impl Peers for Alone {
    fn parts(&self) -> usize {
        1
    }

    fn all_gather(&self, own: &[u64]) -> Result<Vec<u64>> {
        Ok(own.to_vec())
    }

    fn close(&self, _: Option<&Error>) {}
}

impl dyn Peers {
    /// The sums of every part's numbers.
    pub(crate) fn sum<const N: usize>(&self, own: [usize; N]) -> Result<[usize; N]> {
        let all = self.all_gather(&own.map(|number| number as u64))?;
        Ok(std::array::from_fn(|at| all.iter().skip(at).step_by(N).sum::<u64>() as usize))
    }

    /// The keys of those of `own` that are among the lowest `count` of all parts.
    pub(crate) fn lowest(&self, own: &[Victim], count: usize) -> Result<Vec<u64>> {
        let words: Vec<u64> = own.iter().flat_map(|&(value, key)| [value, key]).collect();
        let words = self.all_gather(&words)?;
        let mut all = words.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
        keep_lowest(&mut all, count);
        let last = all.into_iter().max();
        Ok(own.iter().filter(|&&victim| Some(victim) <= last).map(|&(_, key)| key).collect())
    }
}
