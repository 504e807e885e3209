//! Records the kernels of several tables, and launches those that match as one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use heter_device::{Device, DeviceBuffer, Event, Stream};
use heter_kernels::internal::{FillWords, Kernel, Ptr, job_bytes, write_job};
use parking_lot::Mutex;

use super::Result;
use super::program::{blocks_for, launch_jobs, load};

type Entry = &'static heter_device::Kernel;

/// A device with the one stream on which all its tables run, and a second for work that can
/// overlap theirs.
pub struct Gpu {
    stream: Stream,
    side: Stream,
    /// Orders the two streams, in either direction.
    between: Event,
    kernels: BTreeMap<&'static str, Entry>,
    pending: Mutex<Pending>,
    /// The last round that is known to be done.
    finished: AtomicU64,
}

/// The jobs that were recorded since the last flush: one round. Its buffers are reused.
#[derive(Default)]
struct Pending {
    /// The number of rounds before it.
    flushed: u64,
    /// The first `busy` belong to one queue each.
    job_lists: Vec<JobList>,
    busy: usize,
    merged: Vec<u8>,
    /// Whether the second stream has work that the first has not waited for.
    forked: bool,
    /// A failed launch drops the jobs of other tables too, so every later call hears of it.
    failure: Option<heter_device::Error>,
}

#[derive(Default)]
struct JobList {
    jobs: Vec<Job>,
    next: usize,
    bytes: Vec<u8>,
}

struct Job {
    kernel: Entry,
    is_aside: bool,
    blocks: u32,
    bytes: std::ops::Range<usize>,
}

impl Gpu {
    /// Loads the kernels on `device`.
    pub fn new(device: &Device) -> Result<Arc<Self>> {
        let mut kernels = BTreeMap::new();
        for module in heter_kernels::MODULES {
            for entry in module.entries() {
                kernels.insert(entry, load(device, module.name, entry, || Ok(module.ptx.into()))?);
            }
        }
        let (pending, finished) = Default::default();
        let (stream, side, between) = (device.stream()?, device.stream()?, device.event()?);
        Ok(Arc::new(Self { stream, side, between, kernels, pending, finished }))
    }

    /// The device.
    pub fn device(&self) -> &Device {
        self.stream.device()
    }

    /// The stream, for work that follows all that was flushed.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Holds the later work of `waiter` until that of `awaited` so far is done.
    fn order(&self, waiter: &Stream, awaited: &Stream) -> heter_device::Result<()> {
        awaited.record(&self.between).and_then(|()| waiter.wait(&self.between))
    }

    /// Launches all recorded jobs, and returns the number of their round.
    fn flush(&self) -> Result<u64> {
        let pending = &mut *self.pending.lock();
        if pending.failure.is_none() {
            pending.failure = pending.launch(self).err();
        }
        for list in &mut pending.job_lists[..std::mem::take(&mut pending.busy)] {
            list.jobs.clear();
            list.bytes.clear();
            list.next = 0;
        }
        pending.flushed += 1;
        pending.failure.clone().map_or(Ok(pending.flushed), |error| Err(error.into()))
    }
}

impl Pending {
    /// Keeps the order within each list. The list with the most left goes first, so that shorter
    /// ones wait for it to catch up, and every list whose next job has the same kernel joins in.
    fn launch(&mut self, gpu: &Gpu) -> heter_device::Result<()> {
        let (job_lists, mut was_aside) = (&mut self.job_lists[..self.busy], false);
        loop {
            let longest = job_lists.iter().max_by_key(|list| list.jobs.len() - list.next);
            let Some(first) = longest.and_then(|list| list.jobs.get(list.next)) else {
                return Ok(());
            };
            let (kernel, job_bytes, mut blocks) = (first.kernel, first.bytes.len(), 0);
            let is_aside = first.is_aside;
            if is_aside && !was_aside {
                gpu.order(&gpu.side, &gpu.stream)?;
            }
            (was_aside, self.forked) = (is_aside, self.forked || is_aside);
            self.merged.clear();
            for list in job_lists.iter_mut() {
                let next = list.jobs.get(list.next).filter(|job| job.is_aside == is_aside);
                if let Some(job) = next.filter(|job| std::ptr::eq(job.kernel, kernel)) {
                    self.merged.extend_from_slice(&list.bytes[job.bytes.clone()]);
                    blocks = blocks.max(job.blocks);
                    list.next += 1;
                }
            }
            let stream = if is_aside { &gpu.side } else { &gpu.stream };
            launch_jobs(stream, kernel, blocks, &self.merged, job_bytes)?;
        }
    }
}

/// The work of one table on one device, which runs in the order in which it is recorded.
///
/// Whoever frees a buffer [flushes](Self::flush) first. Dropping the queue waits for its work, so
/// it is declared before the buffers that it uses.
pub struct Queue {
    gpu: Arc<Gpu>,
    /// The round of its last job, and its list in that.
    round: u64,
    list: usize,
    /// Whether the stream was given work directly after that job.
    direct: bool,
    /// Whether it is recording for the second stream, and the round in which it last did.
    is_aside: bool,
    aside_round: Option<u64>,
}

impl Queue {
    /// An empty queue.
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self {
            gpu: gpu.clone(),
            round: 0,
            list: 0,
            direct: false,
            is_aside: false,
            aside_round: None,
        }
    }

    /// The device.
    pub fn device(&self) -> &Device {
        self.gpu.device()
    }

    /// A buffer that is freed once the stream's work is done.
    pub fn alloc<T: Pod>(&self, len: usize) -> heter_device::Result<DeviceBuffer<T>> {
        self.gpu.stream.alloc(len)
    }

    /// What `record` records runs on the second stream: after all before it, and beside all that
    /// follows. Nothing may touch or free its buffers before [`Self::join`].
    pub(super) fn aside<R>(&mut self, record: impl FnOnce(&mut Self) -> R) -> R {
        self.is_aside = true;
        let result = record(self);
        (self.is_aside, self.aside_round) = (false, Some(self.round));
        result
    }

    /// Holds all later work until what was recorded aside is done. The host does not wait.
    pub fn join(&mut self) -> Result {
        let Some(round) = self.aside_round.take() else { return Ok(()) };
        if round > self.gpu.pending.lock().flushed {
            self.gpu.flush()?;
        }
        let pending = &mut *self.gpu.pending.lock();
        if std::mem::take(&mut pending.forked) {
            self.gpu.order(&self.gpu.stream, &self.gpu.side)?;
        }
        self.direct = true;
        Ok(())
    }

    /// Records a kernel that has work for `threads`.
    ///
    /// # Safety
    /// All that the kernel reaches through `args` must be memory of this device, which stays
    /// allocated until the queue is flushed and which no other stream uses meanwhile.
    pub unsafe fn run<K: Kernel>(&mut self, threads: usize, args: K) {
        self.record(
            self.gpu.kernels[K::ENTRY],
            Ptr::NULL,
            blocks_for(self.device(), threads),
            args,
        );
    }

    /// Records a kernel that does nothing if the word at `veto` is set when its turn comes.
    ///
    /// # Safety
    /// As [`Self::run`], for `veto` too.
    pub unsafe fn run_unless<K: Kernel>(&mut self, veto: Ptr<u32>, threads: usize, args: K) {
        self.record(self.gpu.kernels[K::ENTRY], veto, blocks_for(self.device(), threads), args);
    }

    /// Records a kernel that the caller has loaded.
    ///
    /// # Safety
    /// As [`Self::run`], and the kernel's parameter must be `K`.
    pub unsafe fn run_loaded<K: Kernel>(&mut self, kernel: Entry, threads: usize, args: K) {
        self.record(kernel, Ptr::NULL, blocks_for(self.device(), threads), args);
    }

    /// Records a kernel that needs exactly one block for each of `spans`.
    ///
    /// # Safety
    /// As [`Self::run_unless`].
    pub(super) unsafe fn run_spans<K: Kernel>(&mut self, veto: Ptr<u32>, spans: u32, args: K) {
        self.record(self.gpu.kernels[K::ENTRY], veto, spans, args);
    }

    /// Records setting `len` words.
    ///
    /// # Safety
    /// As [`Self::run`], for those words.
    pub unsafe fn fill(&mut self, to: Ptr<u32>, len: usize, value: u32) {
        // SAFETY: the kernel reaches only what the caller vouches for.
        unsafe { self.run(len, FillWords { to, value, len: len as u32 }) };
    }

    fn record<K: Kernel>(&mut self, kernel: Entry, veto: Ptr<u32>, blocks: u32, args: K) {
        if blocks == 0 {
            return;
        }
        let pending = &mut *self.gpu.pending.lock();
        if self.round <= pending.flushed {
            (self.round, self.list) = (pending.flushed + 1, pending.busy);
            pending.busy += 1;
            pending
                .job_lists
                .resize_with(pending.job_lists.len().max(pending.busy), JobList::default);
        }
        self.direct = false;
        let list = &mut pending.job_lists[self.list];
        let bytes = list.bytes.len()..list.bytes.len() + job_bytes::<K>();
        write_job(veto, &args, &mut list.bytes);
        list.jobs.push(Job { kernel, is_aside: self.is_aside, blocks, bytes });
    }

    /// Launches what this queue has recorded, if anything, along with the jobs of other queues.
    pub fn flush(&mut self) -> Result {
        let recorded = self.round > self.gpu.pending.lock().flushed;
        if recorded { self.gpu.flush().map(drop) } else { Ok(()) }
    }

    /// The stream, for a copy or an event that follows all that was recorded.
    pub fn stream(&mut self) -> Result<&Stream> {
        self.flush()?;
        self.direct = true;
        Ok(&self.gpu.stream)
    }

    /// The round of the last job, for [`Self::wait_for`].
    pub(super) fn round(&self) -> u64 {
        self.round
    }

    /// Waits unless the jobs of `round` are known to be done.
    pub(super) fn wait_for(&mut self, round: u64) -> Result {
        if round > self.gpu.finished.load(Ordering::Acquire) { self.wait() } else { Ok(()) }
    }

    /// Waits for this queue's work, but for what is aside. If another queue has waited for it already, that costs nothing.
    pub fn wait(&mut self) -> Result {
        if self.direct || self.round > self.gpu.finished.load(Ordering::Acquire) {
            let round = self.gpu.flush()?;
            self.gpu.stream.synchronize()?;
            self.gpu.finished.fetch_max(round, Ordering::Release);
            self.direct = false;
        }
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // A device that has failed runs nothing more, so the buffers may go in either case.
        let _ = (self.join(), self.wait());
    }
}
