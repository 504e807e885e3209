//! One caller for each device, whose calls merge into one step.

use std::time::Duration;

use heter_step::Caller;
use heter_store::Pushed;

use crate::error::Result;
use crate::{DevicePull, DevicePush, HeterPs, Pull, Push};

/// What one device's thread calls a server through. See [`HeterPs::handles`].
///
/// All handles must make the same calls in the same order, with any keys or none. Errors call the
/// handle with index `i` rank `i`. A handle that is dropped makes the others' next call fail.
#[derive(Debug)]
pub struct Handle<'a>(Caller<'a>);

impl HeterPs {
    /// One handle for each device, in the order of the [resource](Self::resource), to give to a
    /// thread each. Their pulls form one batch, and their pushes merge, in handle order, into one
    /// step: the same bits as one [`push_many`](Self::push_many) of them all.
    ///
    /// ```
    /// use heter_ps::{HeterPs, Init, Resource, Sgd, TableConfig};
    ///
    /// let table = TableConfig::new("ads", 1).optimizer(Sgd::new(1.0)).init(Init::Zeros);
    /// let ps = HeterPs::builder().resource(Resource::cpu(2)).table(table).build()?;
    /// std::thread::scope(|scope| {
    ///     for mut handle in ps.handles()? {
    ///         scope.spawn(move || handle.push_sparse("ads", &[7], &[1.0]).unwrap());
    ///     }
    ///     Ok::<(), heter_ps::Error>(())
    /// })?;
    /// assert_eq!(ps.counters("ads")?.pushes, 1);
    /// # Ok::<(), heter_ps::Error>(())
    /// ```
    pub fn handles(&self) -> Result<Vec<Handle<'_>>> {
        Ok(self.tables.callers(self.resource.shards())?.into_iter().map(Handle).collect())
    }
}

impl Handle<'_> {
    /// The position of this handle's device in the server's list.
    pub fn index(&self) -> usize {
        self.0.index()
    }

    /// Bounds each wait for the other handles. The default is [`heter_comm::Group::DEFAULT_TIMEOUT`].
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self(self.0.with_timeout(timeout))
    }

    /// This handle's part of one [`HeterPs::pull_sparse`].
    pub fn pull_sparse(&mut self, table: &str, keys: &[u64], out: &mut [f32]) -> Result {
        self.pull_many(&mut [Pull::new(table, keys, out)])
    }

    /// This handle's part of one [`HeterPs::lookup`].
    pub fn lookup(&mut self, table: &str, keys: &[u64], out: &mut [f32]) -> Result {
        self.lookup_many(&mut [Pull::new(table, keys, out)])
    }

    /// This handle's part of one [`HeterPs::push_sparse`].
    pub fn push_sparse(&mut self, table: &str, keys: &[u64], grads: &[f32]) -> Result<Pushed> {
        self.push_many(&[Push::new(table, keys, grads)])
    }

    /// This handle's part of one [`HeterPs::pull_many`].
    pub fn pull_many(&mut self, pulls: &mut [Pull]) -> Result {
        Ok(self.0.pull(pulls)?)
    }

    /// This handle's part of one [`HeterPs::lookup_many`].
    pub fn lookup_many(&mut self, pulls: &mut [Pull]) -> Result {
        Ok(self.0.lookup(pulls)?)
    }

    /// This handle's part of one [`HeterPs::push_many`].
    pub fn push_many(&mut self, pushes: &[Push]) -> Result<Pushed> {
        Ok(self.0.push(pushes)?)
    }

    /// This handle's part of one [`HeterPs::pull_many_on_devices`].
    pub fn pull_many_on_devices(&mut self, pulls: &[DevicePull]) -> Result {
        Ok(self.0.pull_on_devices(pulls)?)
    }

    /// This handle's part of one [`HeterPs::lookup_many_on_devices`].
    pub fn lookup_many_on_devices(&mut self, pulls: &[DevicePull]) -> Result {
        Ok(self.0.lookup_on_devices(pulls)?)
    }

    /// This handle's part of one [`HeterPs::push_many_on_devices`].
    pub fn push_many_on_devices(&mut self, pushes: &[DevicePush]) -> Result<Pushed> {
        Ok(self.0.push_on_devices(pushes)?)
    }
}
