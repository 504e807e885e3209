//! The test programs of the bundle.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::machine::{Machine, Need};
use crate::process::Launcher;
use crate::report::Entry;

/// One test that hangs leaves time for the others.
const LIMIT: Duration = Duration::from_secs(180);

/// What `cargo xtask gpu-bundle` says of the bundle.
#[derive(Deserialize)]
pub(crate) struct Manifest {
    pub(crate) revision: String,
    pub(crate) wheel: String,
    tests: Vec<Test>,
}

#[derive(Deserialize)]
struct Test {
    package: String,
    /// A test program, or a Python module.
    program: String,
    name: String,
    needs: Vec<Need>,
    /// Whether it is among the most telling, which run before the benchmarks.
    first: bool,
}

impl Manifest {
    pub(crate) fn read(bundle: &Path) -> Result<Self> {
        let path = bundle.join("manifest.json");
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Runs the `wanted` of the tests that come `first`, or of the others, `jobs` at a time. Those on
    /// NCCL run alone afterwards: its kernels wait for each other, so they need the devices.
    pub(crate) fn run_all(
        &self,
        launcher: &Launcher,
        machine: &Machine,
        bundle: &Path,
        (first, jobs): (bool, usize),
        wanted: &dyn Fn(&str) -> bool,
    ) -> Vec<Entry> {
        let run = |test: &Test| match machine.lacks(&test.needs) {
            Some(reason) => Entry::not_run(test.title(), reason),
            None => Entry::run(test.title(), || test.run(launcher, machine, bundle)),
        };
        let tests = self.tests.iter().filter(|test| test.first == first && wanted(&test.title()));
        let (alone, together): (Vec<_>, Vec<_>) =
            tests.partition(|test| test.needs.contains(&Need::Nccl));
        let queue = Mutex::new(together.into_iter().enumerate());
        let work = || {
            let tests = std::iter::from_fn(|| queue.lock().ok()?.next());
            tests.map(|(at, test)| (at, run(test))).collect::<Vec<_>>()
        };
        let mut entries: Vec<_> = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .flat_map(|worker| worker.join().expect("a worker only waits"))
                .collect()
        });
        entries.sort_by_key(|(at, _)| *at);
        entries.into_iter().map(|(_, entry)| entry).chain(alone.into_iter().map(run)).collect()
    }
}

impl Test {
    fn title(&self) -> String {
        format!("{}/{}", self.package, self.name)
    }

    fn run(&self, launcher: &Launcher, machine: &Machine, bundle: &Path) -> Result<Value> {
        let folder = bundle.join("tests").join(&self.package);
        if let Some(python) = machine.python.as_ref().filter(|_| self.needs.contains(&Need::Python))
        {
            let mut command = launcher.on_gpu(python.program.as_ref());
            command.env("PYTHONPATH", std::env::join_paths([python.site.path(), &folder])?);
            let call = format!("from {} import {1}; {1}()", self.program, self.name);
            return launcher.run(command.args(["-B", "-c", &call]), LIMIT).map(|_| Value::Null);
        }
        let program = folder.join(&self.program);
        let mut command = launcher.on_gpu(&program);
        let output = launcher.run(command.args(["--exact", &self.name]), LIMIT)?;
        ensure!(output.contains("ok. 1 passed"), "the program did not run this test:\n{output}");
        Ok(Value::Null)
    }
}
