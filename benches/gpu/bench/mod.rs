//! The benchmarks. Each checks its results before it reports a time.

mod copy;
mod find;
mod step;

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use heter_device::{Device, DeviceBuffer, Stream};
use serde_json::{Value, json};

use crate::machine::is_stand_in;
use crate::process::{Launcher, json_in};
use crate::report::Entry;

/// Eight that hang would still leave the tests a minute.
const LIMIT: Duration = Duration::from_secs(49);

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Benchmark {
    StepAdam,
    StepSgd,
    Copy,
    StepCacheTenth,
    StepCacheHalf,
    FindDim8,
    FindDim32,
    FindDim64,
}

/// What every benchmark runs on.
struct Rig {
    stream: Stream,
    /// Divides the numbers of rows and keys.
    shrink: usize,
    /// The calls that are timed, after [`Rig::WARM_UP`] that are not.
    calls: usize,
}

pub(crate) fn run_all(
    launcher: &Launcher,
    shrink: u32,
    wanted: &dyn Fn(&str) -> bool,
) -> Vec<Entry> {
    let run = |benchmark: &Benchmark| {
        let value = benchmark.to_possible_value()?;
        let name = Some(format!("bench/{}", value.get_name())).filter(|name| wanted(name))?;
        if launcher.sanitizer.is_some() {
            return Some(Entry::not_run(name, "a sanitizer would distort its times"));
        }
        Some(Entry::run(name, || {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["--measure", value.get_name(), "--shrink", &shrink.to_string()]);
            json_in(&launcher.run(&mut command, LIMIT)?)
        }))
    };
    Benchmark::value_variants().iter().filter_map(run).collect()
}

impl Benchmark {
    pub(crate) fn measure(self, shrink: usize) -> Result<Value> {
        let stream = Device::open(0)?.stream()?;
        let free = stream.device().memory()?.free;
        let rig = Rig { calls: if is_stand_in(stream.device()) { 3 } else { 40 }, stream, shrink };
        let bytes = match self {
            Self::Copy => copy::BYTES * 2,
            Self::StepSgd => step::bytes(1),
            Self::StepAdam => step::bytes(3),
            Self::StepCacheTenth | Self::StepCacheHalf => step::bytes(2),
            Self::FindDim8 => find::bytes(8),
            Self::FindDim32 => find::bytes(32),
            Self::FindDim64 => find::bytes(64),
        } / shrink;
        if bytes > free {
            let reason =
                format!("it needs {bytes} bytes on the device, {free} are free; see --shrink");
            return Ok(json!({ "not_run": reason }));
        }
        let mut figures = match self {
            Self::Copy => copy::measure(&rig),
            Self::StepSgd => step::measure(&rig, "sgd", None),
            Self::StepAdam => step::measure(&rig, "adam", None),
            Self::StepCacheTenth => step::measure(&rig, "adam", Some(10)),
            Self::StepCacheHalf => step::measure(&rig, "adam", Some(50)),
            Self::FindDim8 => find::measure(&rig, 8),
            Self::FindDim32 => find::measure(&rig, 32),
            Self::FindDim64 => find::measure(&rig, 64),
        }?;
        // In every object, so that no figure is quoted without the name of what made it.
        figures["device"] = rig.stream.device().properties().name.as_str().into();
        figures["shrink"] = shrink.into();
        Ok(figures)
    }
}

impl Rig {
    const WARM_UP: usize = 3;

    /// How many times [`time`](Self::time) calls its work.
    fn rounds(&self) -> usize {
        Self::WARM_UP + self.calls
    }

    /// Times `work(round)` on the host's clock, from an idle device to an idle device.
    fn time(&self, mut work: impl FnMut(usize) -> Result<()>) -> Result<Times> {
        let device = self.stream.device();
        let timed = |round| {
            device.synchronize()?;
            let start = Instant::now();
            work(round)?;
            device.synchronize()?;
            Ok(start.elapsed().as_secs_f64())
        };
        let mut seconds =
            (0..self.rounds()).map(timed).collect::<Result<Vec<_>>>()?.split_off(Self::WARM_UP);
        seconds.sort_by(f64::total_cmp);
        Ok(Times(seconds))
    }

    fn upload<T: bytemuck::Pod>(&self, values: &[T]) -> Result<DeviceBuffer<T>> {
        let buffer = self.stream.device().alloc(values.len())?;
        self.stream.upload(&buffer, values)?;
        self.stream.synchronize()?;
        Ok(buffer)
    }
}

/// The seconds of each call, in rising order.
struct Times(Vec<f64>);

impl Times {
    fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    fn in_ms(&self) -> Value {
        let ms = |seconds: f64| (seconds * 1e6).round() / 1e3;
        json!({ "median": ms(self.median()), "min": ms(self.0[0]), "max": ms(self.0[self.0.len() - 1]) })
    }

    /// The median rate of a call that handles `items`.
    fn per_second(&self, items: usize) -> u64 {
        (items as f64 / self.median()) as u64
    }
}
