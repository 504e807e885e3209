//! Marks in a stream, to wait for and to time.

use std::time::Duration;

use crate::driver::{Handle, Object};
use crate::{Device, Result};

/// A point in a stream, set by [`Stream::record`](crate::Stream::record). It counts as done until then.
#[derive(Debug)]
pub struct Event {
    pub(crate) device: Device,
    pub(crate) handle: Handle,
}

impl Device {
    /// An event for ordering, the cheaper kind.
    pub fn event(&self) -> Result<Event> {
        Ok(Event { device: self.clone(), handle: self.context.create_event(false)? })
    }

    /// An event that also notes the time.
    pub fn timed_event(&self) -> Result<Event> {
        Ok(Event { device: self.clone(), handle: self.context.create_event(true)? })
    }
}

impl Event {
    /// Waits for the work before it.
    pub fn synchronize(&self) -> Result<()> {
        crate::Tally::count(|tally| &mut tally.waits);
        self.device.context.synchronize_event(self.handle)
    }

    /// Whether the work before it is done.
    pub fn is_done(&self) -> Result<bool> {
        self.device.context.event_is_done(self.handle)
    }

    /// Waits for this event, and gives the device's time since `start`. Both must be timed.
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        self.synchronize()?;
        let ms = self.device.context.elapsed_ms(start.handle, self.handle)?;
        Ok(Duration::from_secs_f64(f64::from(ms.max(0.0)) / 1e3))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle dies with `self`, and the driver keeps what queued waits need.
        unsafe { self.device.context.destroy(Object::Event(self.handle)) };
    }
}
