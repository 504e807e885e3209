//! A handle's calls on device buffers, which it lends to the handle that serves them.

use heter_store::Pushed;
use heter_store::internal::{Lent, Loan};

use super::Handle;
use crate::error::Result;
use crate::{DevicePull, DevicePush, HeterPs};

impl Handle<'_> {
    /// This handle's part of one [`HeterPs::pull_many_on_devices`].
    pub fn pull_many_on_devices(&mut self, pulls: &[DevicePull]) -> Result {
        let call = |server: &HeterPs, all: Lent| server.pull_lent(all).map(|()| Pushed::Applied);
        self.lend("pull on devices", pulls.iter().map(DevicePull::parts).collect(), call).map(drop)
    }

    /// This handle's part of one [`HeterPs::lookup_many_on_devices`].
    pub fn lookup_many_on_devices(&mut self, pulls: &[DevicePull]) -> Result {
        let call = |server: &HeterPs, all: Lent| server.lookup_lent(all).map(|()| Pushed::Applied);
        self.lend("lookup on devices", pulls.iter().map(DevicePull::parts).collect(), call)
            .map(drop)
    }

    /// This handle's part of one [`HeterPs::push_many_on_devices`].
    pub fn push_many_on_devices(&mut self, pushes: &[DevicePush]) -> Result<Pushed> {
        self.lend(
            "push on devices",
            pushes.iter().map(DevicePush::parts).collect(),
            HeterPs::push_lent,
        )
    }

    fn lend(
        &self,
        operation: &'static str,
        own: Lent,
        call: fn(&HeterPs, Lent) -> Result<Pushed>,
    ) -> Result<Pushed> {
        let on_all = || {
            let gone = || Err(self.group.abort(operation, "a handle has stopped waiting").into());
            Loan::borrow_all(&self.loans, |all| call(self.server, all)).unwrap_or_else(gone)
        };
        self.loans[self.index()].lend(own, || self.serve(operation, Ok(()), |_| on_all()))
    }
}
