//! Updates that were undone, because they would have left NaN or an infinity in a row.

use parking_lot::Mutex;

use crate::Error;

/// The updates of a push that were undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overflow {
    /// The lowest of their keys.
    pub key: u64,
    /// How many there were.
    pub updates: u64,
}

impl Overflow {
    /// The updates of both.
    #[must_use]
    pub fn and(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| Self {
            key: self.key.min(other.key),
            updates: self.updates + other.updates,
        })
    }
}

impl From<Overflow> for Error {
    fn from(Overflow { key, .. }: Overflow) -> Self {
        Self::Overflow { key }
    }
}

/// Collects overflows from the threads of a push.
#[derive(Default)]
pub struct Overflows(Mutex<Option<Overflow>>);

impl Overflows {
    /// Notes that the update of `key` was undone.
    #[cold]
    pub fn note(&self, key: u64) {
        let mut all = self.0.lock();
        *all = Some(Overflow { key, updates: 1 }.and(*all));
    }

    /// All that were noted since the last call.
    pub fn take(&self) -> Option<Overflow> {
        self.0.lock().take()
    }
}
