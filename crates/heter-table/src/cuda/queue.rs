//! Records the kernels of several tables, and launches those that match as one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use heter_device::{Device, Stream};
use heter_kernels::internal::{FillWords, Kernel, Ptr, job_bytes, write_job};
use parking_lot::Mutex;

use super::Result;
use super::program::{blocks_for, launch_jobs, load};

type Entry = &'static heter_device::Kernel;

/// A device with the one stream on which all its tables run.
pub struct Gpu {
    stream: Stream,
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
    lanes: Vec<Lane>,
    busy: usize,
    merged: Vec<u8>,
    /// A failed launch drops the jobs of other tables too, so every later call hears of it.
    failure: Option<heter_device::Error>,
}

#[derive(Default)]
struct Lane {
    jobs: Vec<Job>,
    next: usize,
    bytes: Vec<u8>,
}

struct Job {
    kernel: Entry,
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
        Ok(Arc::new(Self { stream: device.stream()?, kernels, pending, finished }))
    }

    /// The device.
    pub fn device(&self) -> &Device {
        self.stream.device()
    }

    /// Launches all recorded jobs, and returns the number of their round.
    fn flush(&self) -> Result<u64> {
        let pending = &mut *self.pending.lock();
        if pending.failure.is_none() {
            pending.failure = pending.launch(&self.stream).err();
        }
        for lane in &mut pending.lanes[..std::mem::take(&mut pending.busy)] {
            lane.jobs.clear();
            lane.bytes.clear();
            lane.next = 0;
        }
        pending.flushed += 1;
        pending.failure.clone().map_or(Ok(pending.flushed), |error| Err(error.into()))
    }
}

impl Pending {
    /// Keeps the order within each lane. The lane with the most left goes first, so that shorter
    /// ones wait for it to catch up, and every lane whose next job has the same kernel joins in.
    fn launch(&mut self, stream: &Stream) -> heter_device::Result<()> {
        let lanes = &mut self.lanes[..self.busy];
        loop {
            let longest = lanes.iter().max_by_key(|lane| lane.jobs.len() - lane.next);
            let Some(first) = longest.and_then(|lane| lane.jobs.get(lane.next)) else {
                return Ok(());
            };
            let (kernel, job_bytes, mut blocks) = (first.kernel, first.bytes.len(), 0);
            self.merged.clear();
            for lane in lanes.iter_mut() {
                let next = lane.jobs.get(lane.next);
                if let Some(job) = next.filter(|job| std::ptr::eq(job.kernel, kernel)) {
                    self.merged.extend_from_slice(&lane.bytes[job.bytes.clone()]);
                    blocks = blocks.max(job.blocks);
                    lane.next += 1;
                }
            }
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
    /// The round of its last job, and its lane in that.
    round: u64,
    lane: usize,
    /// Whether the stream was given work directly after that job.
    direct: bool,
}

impl Queue {
    /// An empty queue.
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self { gpu: gpu.clone(), round: 0, lane: 0, direct: false }
    }

    /// The device.
    pub fn device(&self) -> &Device {
        self.gpu.device()
    }

    /// Records a kernel that has work for `threads`.
    pub fn run<K: Kernel>(&mut self, threads: usize, args: K) {
        self.run_unless(Ptr::NULL, threads, args);
    }

    /// Records a kernel that does nothing if the word at `veto` is set when its turn comes.
    pub fn run_unless<K: Kernel>(&mut self, veto: Ptr<u32>, threads: usize, args: K) {
        self.run_loaded(self.gpu.kernels[K::ENTRY], veto, threads, args);
    }

    /// Records a kernel that the caller has loaded.
    pub fn run_loaded<K: Kernel>(
        &mut self,
        kernel: Entry,
        veto: Ptr<u32>,
        threads: usize,
        args: K,
    ) {
        self.record(kernel, veto, blocks_for(self.device(), threads), args);
    }

    /// Records a kernel that needs exactly one block for each of `spans`.
    pub(super) fn run_spans<K: Kernel>(&mut self, veto: Ptr<u32>, spans: u32, args: K) {
        self.record(self.gpu.kernels[K::ENTRY], veto, spans, args);
    }

    /// Records setting `len` words.
    pub fn fill(&mut self, to: Ptr<u32>, len: usize, value: u32) {
        self.run(len, FillWords { to, value, len: len as u32 });
    }

    fn record<K: Kernel>(&mut self, kernel: Entry, veto: Ptr<u32>, blocks: u32, args: K) {
        if blocks == 0 {
            return;
        }
        let pending = &mut *self.gpu.pending.lock();
        if self.round <= pending.flushed {
            (self.round, self.lane) = (pending.flushed + 1, pending.busy);
            pending.busy += 1;
            pending.lanes.resize_with(pending.lanes.len().max(pending.busy), Lane::default);
        }
        self.direct = false;
        let lane = &mut pending.lanes[self.lane];
        let bytes = lane.bytes.len()..lane.bytes.len() + job_bytes::<K>();
        write_job(veto, &args, &mut lane.bytes);
        lane.jobs.push(Job { kernel, blocks, bytes });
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

    /// Waits for this queue's work. If another queue has waited for it already, that costs nothing.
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
        let _ = self.wait();
    }
}
