//! Copies between two devices.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::driver::Route;
use crate::{Device, DeviceSlice, PinnedBuffer, Result, Stream};

const STAGING_BYTES: usize = 4 << 20;

/// How a stream reaches each other device, by ordinal. A link is made on first use.
pub(crate) type Links = BTreeMap<usize, Link>;

#[derive(Debug)]
pub(crate) enum Link {
    Direct,
    /// Through the host, with a stream on the far device for its half of the way.
    Staged {
        far: Box<Stream>,
        staging: PinnedBuffer<u8>,
    },
}

impl Link {
    fn new(near: &Device, far: &Device) -> Result<Self> {
        if near.context.enable_peer(far.context)? && far.context.enable_peer(near.context)? {
            return Ok(Self::Direct);
        }
        Ok(Self::Staged { far: Box::new(far.stream()?), staging: near.pinned(STAGING_BYTES)? })
    }
}

impl Stream {
    /// Queues a copy between this stream's device and another, in either direction.
    pub(crate) fn copy_across(
        &self,
        to: DeviceSlice<'_, u8>,
        from: DeviceSlice<'_, u8>,
    ) -> Result<()> {
        let inward = to.device().ordinal() == self.device().ordinal();
        let other = if inward { from.device() } else { to.device() };
        let mut links = self.links.lock();
        let link = match links.entry(other.ordinal()) {
            Entry::Occupied(link) => link.into_mut(),
            Entry::Vacant(link) => link.insert(Link::new(self.device(), other)?),
        };
        let Link::Staged { far, staging } = link else {
            let route = Route::Peer {
                to: to.device().context.handle(),
                from: from.device().context.handle(),
            };
            // SAFETY: both views are device memory, so a misuse cannot reach the host's.
            return unsafe { self.transfer(route, to.address, from.address, to.bytes()) };
        };
        let (source, target) = if inward { (&**far, self) } else { (self, &**far) };
        for start in (0..to.len()).step_by(STAGING_BYTES) {
            let part = start..to.len().min(start + STAGING_BYTES);
            source.wait(&target.mark()?)?;
            source.download_async(staging, 0, from.slice(part.clone()))?;
            target.wait(&source.mark()?)?;
            target.upload_async(to.slice(part), staging, 0)?;
        }
        source.wait(&target.mark()?)
    }
}
