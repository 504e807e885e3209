//! A thread that fills buffers ahead of their use.

use std::time::Duration;
use std::{io, thread};

use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};

use crate::error::{Error, Result};

/// Buffers that a thread fills, and gets back to fill again.
pub(crate) struct Stage<T> {
    full: Receiver<Result<T>>,
    spent: Sender<T>,
}

/// The thread's end of a [`Stage`].
pub(crate) struct Outlet<T> {
    full: Sender<Result<T>>,
    spent: Receiver<T>,
}

impl<T: Send + 'static> Stage<T> {
    /// Starts a thread that may be `queued` buffers ahead, and the one that it fills.
    pub(crate) fn start(
        name: &str,
        queued: usize,
        produce: impl FnOnce(&Outlet<T>) -> Result + Send + 'static,
    ) -> Result<Self> {
        let ((send_full, full), (spent, take_spent)) = (bounded(queued), bounded(queued + 2));
        // Nothing joins the thread, since it may be blocked on a pipe. It ends at its next send.
        let run = move || {
            let out = Outlet { full: send_full, spent: take_spent };
            if let Err(error) = produce(&out) {
                let _ = out.full.send(Err(error));
            }
        };
        let thread = thread::Builder::new().name(name.into());
        let refused = |error| Error::Io(error).at("cannot start a thread to read the data");
        thread.spawn(run).map_err(refused)?;
        Ok(Self { full, spent })
    }

    pub(crate) fn receive(&self) -> Result<T> {
        self.full.recv().map_err(|_| died())?
    }

    /// `None` if nothing comes within `patience`.
    pub(crate) fn receive_within(&self, patience: Duration) -> Result<Option<T>> {
        match self.full.recv_timeout(patience) {
            Ok(full) => full.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(died()),
        }
    }

    pub(crate) fn give_back(&self, spent: T) {
        let _ = self.spent.try_send(spent);
    }
}

impl<T: Default> Outlet<T> {
    /// A buffer to fill.
    pub(crate) fn spare(&self) -> T {
        self.spent.try_recv().unwrap_or_default()
    }

    /// Says whether anybody still listens.
    pub(crate) fn send(&self, full: T) -> bool {
        self.full.send(Ok(full)).is_ok()
    }
}

fn died() -> Error {
    io::Error::other("a thread that reads the data died").into()
}
