//! Loads kernels once for each device, and launches them.

use std::collections::BTreeMap;

use heter_device::internal::launch_packed;
use heter_device::{Device, Grid, Kernel, Module, Result, Stream};
use heter_kernels::internal::{PARAM_BYTES, THREADS, jobs_per_launch};
use parking_lot::Mutex;

/// Blocks for each multiprocessor. A larger job loops, which saves starting more.
const BLOCKS_PER_MULTIPROCESSOR: usize = 16;

struct Loaded {
    module: Module,
    kernels: BTreeMap<&'static str, &'static Kernel>,
}

/// The kernel `entry` of the program called `name`, whose `ptx` is asked for on first use.
///
/// The driver compiles PTX as it loads it, so programs stay loaded until the process ends.
pub fn load(
    device: &Device,
    name: &str,
    entry: &'static str,
    ptx: impl FnOnce() -> Result<String>,
) -> Result<&'static Kernel> {
    static LOADED: Mutex<BTreeMap<(usize, String), Loaded>> = Mutex::new(BTreeMap::new());
    let mut all = LOADED.lock();
    let loaded = match all.entry((device.ordinal(), name.to_owned())) {
        std::collections::btree_map::Entry::Occupied(loaded) => loaded.into_mut(),
        vacant => vacant.or_insert(Loaded { module: device.load(&ptx()?)?, kernels: [].into() }),
    };
    if !loaded.kernels.contains_key(entry) {
        loaded.kernels.insert(entry, Box::leak(Box::new(loaded.module.kernel(entry)?)));
    }
    Ok(loaded.kernels[entry])
}

/// The blocks for a job that has work for `threads`.
pub(super) fn blocks_for(device: &Device, threads: usize) -> u32 {
    let most = device.properties().multiprocessors as usize * BLOCKS_PER_MULTIPROCESSOR;
    threads.div_ceil(THREADS as usize).min(most) as u32
}

/// Launches `kernel` for one job that has work for `threads`.
///
/// # Safety
/// As [`Queue::run_loaded`](super::Queue::run_loaded).
pub unsafe fn launch<K: heter_kernels::internal::Kernel>(
    stream: &Stream,
    kernel: &Kernel,
    threads: usize,
    args: &K,
) -> Result<()> {
    let mut job = Vec::new();
    heter_kernels::internal::write_job(heter_kernels::internal::Ptr::NULL, args, &mut job);
    launch_jobs(stream, kernel, blocks_for(stream.device(), threads), &job, job.len())
}

/// Launches `kernel` for `jobs` of `job_bytes` each, as few times as their size allows.
pub(super) fn launch_jobs(
    stream: &Stream,
    kernel: &Kernel,
    blocks: u32,
    jobs: &[u8],
    job_bytes: usize,
) -> Result<()> {
    let (mut params, launch_bytes) =
        ([0; PARAM_BYTES as usize], jobs_per_launch(job_bytes) * job_bytes);
    jobs.chunks(launch_bytes).try_for_each(|jobs| {
        params[..jobs.len()].copy_from_slice(jobs);
        let grid = Grid::new(blocks, THREADS).y((jobs.len() / job_bytes) as u32);
        // SAFETY: the kernel's parameter is written from the declaration that laid these bytes out.
        // It reaches memory through device buffers and pinned ones, whose owners wait for the
        // stream before they free or read them.
        unsafe { launch_packed(stream, kernel, grid, &params[..launch_bytes]) }
    })
}
