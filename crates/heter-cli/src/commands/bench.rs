//! `heter-ps bench`.

use std::time::Instant;

use anyhow::Result;
use heter_ps::{Optimizer, TableConfig};
use heter_train::Ranks;
use serde::Serialize;

use crate::cluster::ClusterFlags;
use crate::hardware::HardwareFlags;
use crate::output::{Lines, Output, count, note};
use crate::settings::optimizer_names;
use crate::usage::up_to;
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
    /// The rule that a push applies
    #[arg(long, value_name = "NAME", default_value = "rowwise-adagrad")]
    #[arg(value_parser = optimizer_names())]
    optimizer: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    hardware: HardwareFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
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
    ranks: usize,
    /// What a rank sends in a step, on average: to its own node, and to others.
    inner_bytes_per_step: u64,
    inter_bytes_per_step: u64,
}

pub(super) fn run(args: &Args) -> Result<()> {
    args.cluster.run(None, |ranks, _| {
        let rates = measure(args, ranks)?;
        if ranks.rank() == 0 { args.output.print(&rates) } else { Ok(()) }
    })
}

/// Each rank takes its slice of every batch, so the rates are those of the whole job.
fn measure(args: &Args, ranks: &Ranks) -> Result<Rates> {
    let Args { rows, dim, dist, .. } = *args;
    let table = TableConfig::new(TABLE, dim).optimizer(Optimizer::by_name(&args.optimizer)?);
    let hardware = args.hardware.hardware()?.share_of(&ranks.group().inner());
    let (group, detour) = hardware.connect(ranks.group());
    detour.iter().for_each(|line| note(format_args!("warning: {line}")));
    let builder = hardware.builder().group(group).placement(ranks.placement());
    let ps = builder.table(hardware.bound(table, 1)).build()?;
    let slice = |keys: Vec<u64>| -> Vec<u64> {
        keys.into_iter().skip(ranks.rank()).step_by(ranks.size()).collect()
    };
    let batches: Vec<_> = workload::batches(rows, dist).into_iter().map(slice).collect();
    let floats = batches[0].len() * dim;
    let (mut out, grads) = (vec![0.0; floats], workload::gradients(floats));

    note(format_args!("filling a table with {} rows", count(rows)));
    let mut fill_s = 0.0;
    for keys in workload::fill(rows).map(slice) {
        fill_s += seconds(|| Ok(ps.pull_sparse(TABLE, &keys, &mut out[..keys.len() * dim])?))?;
    }
    let lookup_keys_per_s = rate(&batches, |keys| Ok(ps.lookup(TABLE, keys, &mut out)?))?;
    let pull_keys_per_s = rate(&batches, |keys| Ok(ps.pull_sparse(TABLE, keys, &mut out)?))?;
    let before = ranks.group().traffic();
    let step_keys_per_s = rate(&batches, |keys| {
        ps.pull_sparse(TABLE, keys, &mut out)?;
        ps.push_sparse(TABLE, keys, &grads)?;
        Ok(())
    })?;
    let (after, memory) = (ranks.group().traffic(), ps.memory(TABLE)?);
    let mut bytes = [
        (after.inner_bytes - before.inner_bytes) as f64,
        (after.inter_bytes - before.inter_bytes) as f64,
        (memory.host_bytes + memory.device_bytes) as f64,
    ];
    ranks.sum("the report", &mut bytes)?;
    let ([inner, inter, held], steps) = (bytes, (1 + ROUNDS) * batches.len() * ranks.size());
    Ok(Rates {
        rows,
        dim,
        dist,
        optimizer: args.optimizer.clone(),
        threads: hardware.thread_count(),
        insert_keys_per_s: rows as f64 / fill_s,
        lookup_keys_per_s,
        pull_keys_per_s,
        step_keys_per_s,
        bytes_per_row: held / rows as f64,
        ranks: ranks.size(),
        inner_bytes_per_step: inner as u64 / steps as u64,
        inter_bytes_per_step: inter as u64 / steps as u64,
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

impl Lines for Rates {
    fn to_lines(&self) -> Vec<String> {
        let Self { rows, dim, dist, optimizer, threads, ranks, .. } = self;
        let (rows, dist) = (count(*rows), format!("{dist:?}").to_lowercase());
        let mut lines =
            vec![format!("{rows} rows, dim {dim}, {dist}, {optimizer}, threads: {threads}")];
        for (call, rate) in [
            ("insert", self.insert_keys_per_s),
            ("lookup", self.lookup_keys_per_s),
            ("pull", self.pull_keys_per_s),
            ("step", self.step_keys_per_s),
        ] {
            lines.push(format!("{call:6} {:7.1} million keys/s", rate / 1e6));
        }
        if *ranks > 1 {
            let [inner, inter] = [self.inner_bytes_per_step, self.inter_bytes_per_step].map(count);
            lines.push(format!(
                "each of {ranks} ranks sends {inner} bytes a step in its node, {inter} to others"
            ));
        }
        lines.push(format!("memory {:7.1} bytes a row", self.bytes_per_row));
        lines
    }
}
