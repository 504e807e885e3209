//! What only GPUs have: device buffers, a budget of launches and waits, and device memory.

mod bags;
mod budget;
mod buffers;
mod callers;
mod memory;
mod reuse;
mod sizes;

use heter_ps::device::{Device, DeviceBuffer, Stream};
use heter_ps::{Bags, Builder, Counters, DevicePull, DevicePush, Error, HeterPs, Pull, Push};
use heter_ps::{Pushed, Resource, TableConfig};

use crate::data::{T, bits};

fn stream(ordinal: usize) -> Stream {
    Device::open(ordinal).unwrap().stream().unwrap()
}

/// A buffer whose values are queued on `stream`, and may not have arrived.
pub(crate) fn upload<V: bytemuck::Pod>(stream: &Stream, values: &[V]) -> DeviceBuffer<V> {
    let buffer = stream.device().alloc(values.len()).unwrap();
    stream.upload(&buffer, values).unwrap();
    buffer
}

fn builder(resource: Resource, table: TableConfig) -> Builder {
    HeterPs::builder().resource(resource).threads(1).table(table)
}

fn server(resource: Resource, table: TableConfig) -> HeterPs {
    builder(resource, table).build().unwrap()
}

/// Checks that two servers hold the same bits in every field of every row.
#[track_caller]
fn assert_same_rows(ps: &HeterPs, expected: &HeterPs) {
    let keys = expected.keys(T).unwrap();
    assert_eq!(ps.keys(T).unwrap(), keys);
    assert!(ps.read_rows(T, &keys).unwrap() == expected.read_rows(T, &keys).unwrap());
}

/// A server on GPUs that is given device buffers, held against one in host memory.
struct Twins {
    gpu: HeterPs,
    cpu: HeterPs,
    stream: Stream,
    width: usize,
}

impl Twins {
    /// Twins whose buffers lie on the last of `gpus`.
    fn new(gpus: &[usize], table: TableConfig, by_passes: bool) -> Self {
        let [gpu, cpu] = [Resource::cuda(gpus.to_vec()), Resource::cpu(1)]
            .map(|resource| builder(resource, table.clone()).by_passes(by_passes).build().unwrap());
        Self { width: cpu.width(T).unwrap(), gpu, cpu, stream: stream(gpus[gpus.len() - 1]) }
    }

    fn both(&self, call: impl Fn(&HeterPs)) {
        [&self.gpu, &self.cpu].into_iter().for_each(call);
    }

    #[track_caller]
    fn pull(&self, keys: &[u64], bags: Option<Bags>, creates: bool) {
        let mut rows = vec![f32::NAN; bags.map_or(keys.len(), |bags| bags.len()) * self.width];
        let (on_gpu, out) = (upload(&self.stream, keys), upload(&self.stream, &rows));
        let (mut device, mut host) =
            (DevicePull::new(&self.stream, T, &on_gpu, &out), Pull::new(T, keys, &mut rows));
        if let Some(bags) = bags {
            (device, host) = (device.bags(bags), host.bags(bags));
        }
        let (found, expected) = if creates {
            (self.gpu.pull_many_on_devices(&[device]), self.cpu.pull_many(&mut [host]))
        } else {
            (self.gpu.lookup_many_on_devices(&[device]), self.cpu.lookup_many(&mut [host]))
        };
        if same_outcome(found, expected).is_some() {
            assert_eq!(bits(&self.stream.to_vec(&out).unwrap()), bits(&rows));
        }
    }

    #[track_caller]
    fn push(
        &self,
        keys: &[u64],
        bags: Option<Bags>,
        grads: &[f32],
        slots: Option<&[i32]>,
    ) -> Option<Pushed> {
        let buffers = (upload(&self.stream, keys), upload(&self.stream, grads));
        let slots = slots.map(|slots| (upload(&self.stream, slots), slots));
        let mut device = DevicePush::new(&self.stream, T, &buffers.0, &buffers.1);
        let mut host = Push::new(T, keys, grads);
        if let Some(bags) = bags {
            (device, host) = (device.bags(bags), host.bags(bags));
        }
        if let Some((buffer, slots)) = &slots {
            (device, host) = (device.slots(buffer), host.slots(slots));
        }
        same_outcome(self.gpu.push_many_on_devices(&[device]), self.cpu.push_many(&[host]))
    }

    #[track_caller]
    fn assert_same(&self) {
        let counts = |c: Counters| {
            let keys = [c.pulled_keys, c.hits, c.pushed_keys, c.inserts, c.evictions];
            (keys, [c.pushes, c.skipped_pushes], [c.pulled_bytes, c.pushed_bytes, c.pass_bytes])
        };
        assert_eq!(counts(self.gpu.counters(T).unwrap()), counts(self.cpu.counters(T).unwrap()));
        assert_same_rows(&self.gpu, &self.cpu);
    }
}

#[track_caller]
fn same_outcome<V: PartialEq + std::fmt::Debug>(
    found: Result<V, Error>,
    expected: Result<V, Error>,
) -> Option<V> {
    let [found, expected] = [found, expected].map(|result| result.map_err(|e| e.to_string()));
    assert_eq!(found, expected);
    found.ok()
}
