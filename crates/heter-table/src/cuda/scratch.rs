//! Device memory that a call reuses, and the way back to the host for a few words of it.

use bytemuck::Pod;
use heter_device::{DeviceBuffer, DeviceSlice, PinnedBuffer};
use heter_kernels::internal::{CopyWords, Ptr};

use super::{Queue, Result, with_slack};

/// A buffer that grows to the largest batch, so that a steady step allocates nothing.
pub struct Scratch<T>(DeviceBuffer<T>);

impl<T: Pod> Scratch<T> {
    /// A buffer of nothing.
    pub fn new(queue: &Queue) -> Result<Self> {
        Ok(Self(queue.alloc(0)?))
    }

    /// Makes room for `len` elements. If it grows its contents are lost; if it cannot, it is unchanged.
    pub fn fit(&mut self, queue: &mut Queue, len: usize) -> Result<Ptr<T>> {
        if len > self.0.len() {
            queue.flush()?;
            self.0 = with_slack(len, len + len / 8, |len| queue.alloc(len))?;
        }
        Ok(self.ptr())
    }

    /// Makes room for `values`, and copies them there.
    pub fn upload(&mut self, queue: &mut Queue, values: &[T]) -> Result<Ptr<T>> {
        self.fit(queue, values.len())?;
        queue.stream()?.upload(self.0.slice(..values.len()), values)?;
        Ok(self.ptr())
    }

    /// Waits for the queue, and fills `to` from the start of the buffer.
    pub fn download(&self, queue: &mut Queue, to: &mut [T]) -> Result {
        Ok(queue.stream()?.download(to, self.0.slice(..to.len()))?)
    }

    /// Waits for the queue, and gives the first `len` elements.
    pub fn to_vec(&self, queue: &mut Queue, len: usize) -> Result<Vec<T>> {
        Ok(queue.stream()?.to_vec(self.0.slice(..len))?)
    }

    /// The first element.
    pub fn ptr(&self) -> Ptr<T> {
        Ptr::new(self.0.address())
    }

    /// The `len` elements from `start` on.
    pub fn slice(&self, start: usize, len: usize) -> DeviceSlice<'_, T> {
        self.0.slice(start..start + len)
    }

    /// The elements that it has room for.
    pub fn capacity(&self) -> usize {
        self.0.len()
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

/// Words that a kernel writes straight to the host, so that one wait serves every table.
pub struct Report(PinnedBuffer<u32>);

impl Report {
    /// Room for `words`.
    pub fn new(queue: &Queue, words: usize) -> Result<Self> {
        Ok(Self(queue.device().pinned(words)?))
    }

    /// Where a kernel writes them.
    pub fn ptr(&self) -> Ptr<u32> {
        Ptr::new(self.0.address())
    }

    /// Records copying the words at `from`.
    pub fn send(&mut self, queue: &mut Queue, from: Ptr<u32>) {
        let (to, len) = (self.ptr(), self.0.len());
        // SAFETY: `from` has as many words as this report.
        unsafe { queue.run(len, CopyWords { to, from, len: len as u32 }) };
    }

    /// Waits for the queue, and gives the words that were sent last.
    pub fn receive(&self, queue: &mut Queue) -> Result<&[u32]> {
        queue.wait()?;
        Ok(self.0.host()?)
    }

    /// Waits for the queue, and says whether a kernel has set the first word, which it clears.
    pub fn take_flag(&mut self, queue: &mut Queue) -> Result<bool> {
        queue.wait()?;
        Ok(std::mem::take(&mut self.0.host_mut()?[0]) != 0)
    }
}
