//! What the features of a table cost in time and memory. It needs Linux.
//!
//! `cargo run --release -p heter-benches --bin tables -- offload|stream|features|passes|rules|dtypes`

#[path = "../crates/heter-optim/examples/lion.rs"]
#[allow(dead_code, reason = "the example's `main`")]
mod lion;

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use heter_ps::{Adam, Ctr, Eviction, HeterPs, Limit, Precision, RowwiseAdagrad, TableConfig};
use heter_table::owner_hash;

const TABLE: &str = "table";
const THREADS: usize = 2;
const ROWS: u64 = 1_000_000;
const BATCH: u64 = 100_000;
const ROUNDS: u64 = 41;

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("offload") => offload(),
        Some("stream") => stream(),
        Some("features") => features(),
        Some("passes") => passes(),
        Some("rules") => rules(),
        Some("dtypes") => dtypes(),
        _ => bail!("name one of offload, stream, features, passes, rules and dtypes"),
    }
}

/// A table, and the buffers of a step.
struct Trainer {
    ps: HeterPs,
    out: Vec<f32>,
    grads: Vec<f32>,
}

impl Trainer {
    /// A table whose `rows` have each had a push.
    fn new(table: TableConfig, rows: u64) -> Result<Self> {
        let ps = HeterPs::builder().threads(THREADS).table(table).build()?;
        let len = BATCH as usize * ps.width(TABLE)?;
        let grads = (0..len).map(|at| 0.5 + (at % 7) as f32 / 8.0).collect();
        let mut trainer = Self { ps, out: vec![0.0; len], grads };
        for first in (0..rows).step_by(BATCH as usize) {
            trainer.step(&keys(first..first + BATCH, rows))?;
        }
        Ok(trainer)
    }

    /// The milliseconds of a pull and its push.
    fn step(&mut self, keys: &[u64]) -> Result<f64> {
        timed(|| {
            let len = self.out.len() / BATCH as usize * keys.len();
            self.ps.pull_sparse(TABLE, keys, &mut self.out[..len])?;
            self.ps.push_sparse(TABLE, keys, &self.grads[..len]).map(drop)
        })
    }
}

/// The keys of these numbers, in a table of `rows`.
fn keys(numbers: Range<u64>, rows: u64) -> Vec<u64> {
    numbers.map(|number| owner_hash(number % rows)).collect()
}

/// A batch drawn evenly from the first `rows` keys.
fn draw(round: u64, rows: u64) -> Vec<u64> {
    (round * BATCH..(round + 1) * BATCH).map(|n| owner_hash(owner_hash(!n) % rows)).collect()
}

fn timed(work: impl FnOnce() -> Result<(), heter_ps::Error>) -> Result<f64> {
    let started = Instant::now();
    work()?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn resident_mib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

fn offload() -> Result<()> {
    let table = TableConfig::new(TABLE, 64).optimizer(Adam::default());
    let Trainer { ps, out, grads } = Trainer::new(table, ROWS)?;
    drop((out, grads));
    let before = resident_mib()?;
    let (out_ms, after) = (timed(|| ps.offload(None))?, resident_mib()?);
    let (back_ms, freed) = (timed(|| ps.reload())?, 100.0 * (1.0 - after / before));
    println!("offload: {before:.0} MiB to {after:.0} MiB, {freed:.1}% less, in {out_ms:.0} ms");
    println!("reload: to {:.0} MiB in {back_ms:.0} ms", resident_mib()?);
    Ok(())
}

fn stream() -> Result<()> {
    let table = TableConfig::new(TABLE, 16).limit(Limit::rows(ROWS as usize), Eviction::Lru);
    let mut trainer = Trainer::new(table, 0)?;
    for million in 0..10 {
        let firsts = (million * ROWS..(million + 1) * ROWS).step_by(BATCH as usize);
        let steps = firsts.map(|first| trainer.step(&keys(first..first + BATCH, u64::MAX)));
        let (ms, mib) = (median(steps.collect::<Result<_>>()?), resident_mib()?);
        println!("{:2} million keys: {ms:.1} ms a step, {mib:.0} MiB", million + 1);
    }
    Ok(())
}

/// Steps the tables in turn on the same batches, and prints the median of each beside the first's.
fn compare<const N: usize>(title: &str, rows: u64, tables: [(&str, TableConfig); N]) -> Result<()> {
    let start = |(name, table)| Ok((name, Trainer::new(table, rows)?, Vec::new()));
    let mut runs = tables.into_iter().map(start).collect::<Result<Vec<_>>>()?;
    for round in 0..ROUNDS {
        let keys = draw(round, rows);
        for (_, trainer, times) in &mut runs {
            times.push(trainer.step(&keys)?);
        }
    }
    let first = median(runs[0].2.clone());
    for (name, _, times) in runs {
        let ms = median(times);
        println!("{title}, {name}: {ms:.2} ms a step, {:.2}x", ms / first);
    }
    Ok(())
}

fn features() -> Result<()> {
    let (plain, mut eager) = (TableConfig::new(TABLE, 16), Ctr::default());
    eager.vector_threshold = 0.0;
    let tables = [
        ("plain", plain.clone()),
        ("clip", plain.clone().clip(1.0)),
        ("admission", plain.clone().admit_after(1)),
        ("LRU limit", plain.clone().limit(Limit::rows(ROWS as usize), Eviction::Lru)),
        ("tracked changes", plain.clone().track_changes(true)),
        ("CTR rows", plain.ctr(eager)),
    ];
    compare("dim 16", ROWS, tables)
}

fn passes() -> Result<()> {
    let ps = Trainer::new(TableConfig::new(TABLE, 16), 10 * ROWS)?.ps;
    let (mut begins, mut ends) = (Vec::new(), Vec::new());
    for round in 0..5 {
        // A step that is prime to the number of rows scatters the pass over the table.
        let numbers = (round * ROWS..(round + 1) * ROWS).map(|n| n * 7_654_321 % (10 * ROWS));
        let mut pass = ps.prepare_pass();
        pass.add(TABLE, &numbers.map(owner_hash).collect::<Vec<_>>())?;
        begins.push(timed(|| ps.begin_pass(pass))?);
        ends.push(timed(|| ps.end_pass())?);
    }
    println!("begin_pass: {:.0} ms, end_pass: {:.0} ms", median(begins), median(ends));
    Ok(())
}

fn rules() -> Result<()> {
    for (dim, rows) in [(16, ROWS), (64, ROWS), (16, BATCH), (64, BATCH)] {
        let table = TableConfig::new(TABLE, dim);
        let tables = [("Adagrad", table.clone()), ("Lion", table.optimizer(lion::Lion))];
        compare(&format!("dim {dim}, {rows} rows"), rows, tables)?;
    }
    Ok(())
}

fn dtypes() -> Result<()> {
    let types = [("f32", Precision::F32), ("bf16", Precision::Bf16), ("f16", Precision::F16)];
    let table = TableConfig::new(TABLE, 64).optimizer(RowwiseAdagrad::default());
    let tables = types.map(|(name, dtype)| (name, table.clone().dtype(dtype)));
    for (name, table) in tables.clone() {
        let before = resident_mib()?;
        let Trainer { ps, out, grads } = Trainer::new(table, 4 * ROWS)?;
        drop((out, grads));
        let bytes = (resident_mib()? - before) * f64::from(1 << 20) / ps.len(TABLE)? as f64;
        println!("{name}: {bytes:.0} resident bytes a row");
    }
    compare("dim 64", 4 * ROWS, tables)
}
