//! What one client, and all together, may take of the server.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::refusal::Refusal;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) body_bytes: usize,
    pub(crate) connections: usize,
    pub(crate) timeout: Duration,
    pub(crate) threads: usize,
    /// Whether tables have a budget, so that any lookup may wait for a disk.
    pub(crate) may_spill: bool,
}

impl Limits {
    /// The most values in all inputs of a request, and in the rows of an answer.
    pub(super) fn values(&self) -> usize {
        self.body_bytes / size_of::<f32>()
    }

    /// The most bytes in the bodies and answers of all connections.
    pub(super) fn held_bytes(&self) -> usize {
        self.body_bytes.saturating_mul(16).max(64 << 20)
    }
}

/// The bytes that are left for bodies and answers on their way.
pub(super) struct Pool(AtomicUsize);

impl Pool {
    pub(super) fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self(bytes.into()))
    }
}

/// Bytes that count against the pool until they are dropped.
pub(super) struct Held<T = Vec<u8>> {
    bytes: T,
    pool: Arc<Pool>,
    counted: usize,
}

impl<T: AsRef<[u8]>> Held<T> {
    pub(super) fn new(pool: &Arc<Pool>, bytes: T) -> Result<Self, Refusal> {
        let mut held = Self { bytes, pool: pool.clone(), counted: 0 };
        held.count(held.as_ref().len()).map(|()| held)
    }

    fn count(&mut self, bytes: usize) -> Result<(), Refusal> {
        let take = |left: usize| left.checked_sub(bytes - self.counted);
        let taken = self.pool.0.try_update(Relaxed, Relaxed, take);
        taken.map_err(|_| Refusal::busy("too many large requests are under way; try again"))?;
        self.counted = bytes;
        Ok(())
    }
}

impl Held {
    /// Appends `more`. It grows with what has arrived, whatever a header promises, up to `most`.
    pub(super) fn extend(&mut self, more: &[u8], most: usize) -> Result<(), Refusal> {
        let len = self.bytes.len() + more.len();
        if len > self.counted {
            self.count((2 * self.counted).min(most).max(len))?;
            self.bytes.reserve_exact(self.counted - self.bytes.len());
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Held<T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        self.pool.0.fetch_add(self.counted, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_share_the_pool_and_give_it_back() {
        let pool = Pool::new(100);
        let (mut body, answer) = (Held::new(&pool, vec![]).unwrap(), Held::new(&pool, vec![0; 60]));
        body.extend(&[1; 30], 1000).unwrap();
        assert!(body.extend(&[2; 20], 1000).is_err());
        drop(answer);
        body.extend(&[2; 20], 1000).unwrap();
        assert_eq!((body.as_ref().len(), pool.0.load(Relaxed)), (50, 40));
        drop(body);
        assert_eq!(pool.0.load(Relaxed), 100);
    }
}
