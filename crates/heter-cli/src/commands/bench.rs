//! `heter-ps bench`.

use std::fmt;
use std::time::Instant;

use anyhow::Result;
use heter_ps::{Optimizer, TableConfig};
use serde::Serialize;

use super::up_to;
use crate::output::{Output, count, note};
use crate::placement::Placement;
use crate::settings::optimizer_names;
use crate::workload::{self, BATCH_KEYS, Dist};

const TABLE: &str = "bench";
/// Timed rounds over the batches, after one that warms up.
const ROUNDS: usize = 3;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Rows in the table
    #[arg(long, value_name = "N", default_value_t = workload::ROWS)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..1 << 32))]
    rows: u64,
    /// The length of a row
    #[arg(long, default_value_t = 16, value_parser = up_to(heter_table::MAX_DIM))]
    dim: usize,
    /// How keys are drawn
    #[arg(long, default_value = "zipf")]
    dist: Dist,
    #[arg(long, value_name = "NAME", default_value = "rowwise-adagrad")]
    #[arg(value_parser = optimizer_names())]
    optimizer: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    placement: Placement,
}

#[derive(Serialize)]
struct Rates {
    rows: u64,
    dim: usize,
    dist: Dist,
    optimizer: String,
    threads: usize,
    insert_keys_per_s: f64,
    lookup_keys_per_s: f64,
    pull_keys_per_s: f64,
    step_keys_per_s: f64,
    bytes_per_row: f64,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let Args { rows, dim, dist, .. } = *args;
    let table = TableConfig::new(TABLE, dim).optimizer(Optimizer::by_name(&args.optimizer)?);
    let ps = args.placement.builder()?.table(table).build()?;
    let (mut out, grads) = (vec![0.0; BATCH_KEYS * dim], workload::gradients(BATCH_KEYS * dim));

    note(format_args!("filling a table with {} rows", count(rows)));
    let mut fill_s = 0.0;
    for keys in workload::fill(rows) {
        fill_s += seconds(|| Ok(ps.pull_sparse(TABLE, &keys, &mut out[..keys.len() * dim])?))?;
    }
    let batches = workload::batches(rows, dist);
    let lookup_keys_per_s = rate(&batches, |keys| Ok(ps.lookup(TABLE, keys, &mut out)?))?;
    let pull_keys_per_s = rate(&batches, |keys| Ok(ps.pull_sparse(TABLE, keys, &mut out)?))?;
    let step_keys_per_s = rate(&batches, |keys| {
        ps.pull_sparse(TABLE, keys, &mut out)?;
        ps.push_sparse(TABLE, keys, &grads)?;
        Ok(())
    })?;
    let memory = ps.memory(TABLE)?;
    args.output.print(&Rates {
        rows,
        dim,
        dist,
        optimizer: args.optimizer.clone(),
        threads: args.placement.threads(),
        insert_keys_per_s: rows as f64 / fill_s,
        lookup_keys_per_s,
        pull_keys_per_s,
        step_keys_per_s,
        bytes_per_row: (memory.host_bytes + memory.device_bytes) as f64 / rows as f64,
    })
}

fn seconds(call: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    call().map(|()| start.elapsed().as_secs_f64())
}

/// Keys per second in the median batch.
fn rate(batches: &[Vec<u64>], mut call: impl FnMut(&[u64]) -> Result<()>) -> Result<f64> {
    batches.iter().try_for_each(|keys| call(keys))?;
    let timed = batches.iter().cycle().take(ROUNDS * batches.len());
    let mut times = timed.map(|keys| seconds(|| call(keys))).collect::<Result<Vec<_>>>()?;
    times.sort_unstable_by(f64::total_cmp);
    Ok(BATCH_KEYS as f64 / times[times.len() / 2])
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, dim, dist, optimizer, threads, .. } = self;
        writeln!(f, "{} rows, dim {dim}, {dist:?}, {optimizer}, threads: {threads}", count(*rows))?;
        for (call, rate) in [
            ("insert", self.insert_keys_per_s),
            ("lookup", self.lookup_keys_per_s),
            ("pull", self.pull_keys_per_s),
            ("step", self.step_keys_per_s),
        ] {
            writeln!(f, "{call:6} {:7.1} million keys/s", rate / 1e6)?;
        }
        writeln!(f, "memory {:7.1} bytes a row", self.bytes_per_row)
    }
}
