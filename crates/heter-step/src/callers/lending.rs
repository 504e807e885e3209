//! Requests that one thread lends to another, so that merging callers copies no keys and no rows.

use parking_lot::Mutex;

use crate::{DevicePull, DevicePush, Pull, Push};

/// What callers ask for in one call. Only one of the lists is in use.
#[derive(Default)]
pub(super) struct Requests<'a> {
    pub(super) pulls: Vec<Pull<'a>>,
    pub(super) pushes: Vec<Push<'a>>,
    pub(super) device_pulls: Vec<DevicePull<'a>>,
    pub(super) device_pushes: Vec<DevicePush<'a>>,
}

/// The requests of one caller, for as long as it waits. Their lifetime is not what it says.
#[derive(Default)]
pub(super) struct Lent(Mutex<Option<Requests<'static>>>);

/// Takes requests back, also if their thread unwinds.
struct TakeBack<'a>(&'a Lent);

impl Drop for TakeBack<'_> {
    fn drop(&mut self) {
        *self.0.0.lock() = None;
    }
}

impl Lent {
    /// Lends `requests` while `wait` runs, and until a borrower who has them by then is done.
    pub(super) fn lend<R>(&self, requests: Requests, wait: impl FnOnce() -> R) -> R {
        let _take_back = TakeBack(self);
        // SAFETY: only the lifetime changes. `borrow_all` is the one reader, and holds the lock while
        // its caller can reach them; taking them back needs that lock, before this returns.
        let requests = unsafe { std::mem::transmute::<Requests, Requests<'static>>(requests) };
        *self.0.lock() = Some(requests);
        wait()
    }

    /// Calls `serve` on the requests of all `callers`, in order, unless one has stopped waiting.
    pub(super) fn borrow_all<R>(
        callers: &[Self],
        serve: impl for<'a> FnOnce(Requests<'a>) -> R,
    ) -> Option<R> {
        let mut held: Vec<_> = callers.iter().map(|lent| lent.0.lock()).collect();
        let mut all = Requests::default();
        for own in &mut held {
            let own = own.take()?;
            all.pulls.extend(own.pulls);
            all.pushes.extend(own.pushes);
            all.device_pulls.extend(own.device_pulls);
            all.device_pushes.extend(own.device_pushes);
        }
        Some(serve(all))
    }
}
