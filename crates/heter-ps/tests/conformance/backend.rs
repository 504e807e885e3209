//! The only place that knows the backend: host memory, or with the `cuda` feature the GPUs of
//! whichever driver is installed. `cargo xtask sim-test` supplies a stand-in for it.

use heter_ps::{Builder, HeterPs, Resource, TableConfig};

pub(crate) const ON_GPU: bool = cfg!(feature = "cuda");

/// `shards` devices, or all the GPUs if there are fewer.
pub(crate) fn resource(shards: usize) -> Resource {
    if !ON_GPU {
        return Resource::cpu(shards);
    }
    let gpus = heter_device::Device::count().expect("the cuda feature needs a driver");
    Resource::cuda(0..shards.min(gpus))
}

/// A size or a number of rounds, which is smaller where kernels may be interpreted.
pub(crate) const fn size(on_cpu: usize, on_gpu: usize) -> usize {
    if ON_GPU { on_gpu } else { on_cpu }
}

/// A folder on a disk.
pub(crate) const SPILL_DIR: &str = env!("CARGO_TARGET_TMPDIR");

/// A server to be, on `resource`. With `HETER_TEST_TIERS` set, as `cargo xtask test` does in a second
/// run, its tables keep only the rows of the current call there, and all others on a disk.
pub(crate) fn builder_on(resource: Resource) -> Builder {
    let builder = HeterPs::builder().resource(resource);
    if std::env::var_os("HETER_TEST_TIERS").is_none() {
        return builder;
    }
    builder.adjusting(|table| {
        let mut table = table.memory_bytes(1 << 20).spill_dir(SPILL_DIR);
        table.tiers.is_tightest = true;
        table
    })
}

/// A server to be, on `shards` devices and two threads.
pub(crate) fn builder(shards: usize) -> Builder {
    builder_on(resource(shards)).threads(2)
}

/// A server of one table.
#[track_caller]
pub(crate) fn server(shards: usize, table: TableConfig) -> HeterPs {
    builder(shards).table(table).build().unwrap()
}

/// As [`builder`], but never on tiers: for tests of how much memory an engine's rows take.
pub(crate) fn untiered(shards: usize) -> Builder {
    HeterPs::builder().resource(resource(shards)).threads(2)
}
