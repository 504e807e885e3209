//! A table ten times the size of its memory, and what saves cost a running table. It needs Linux.
//!
//! `cargo run --release -p heter-benches --bin tiers -- budget|speed|saves DIR [LIBROCKSDB]`

mod rocks;
mod saves;
mod speed;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use heter_ps::checkpoint::Checkpoint;
use heter_ps::{HeterPs, Load, TableConfig};
use heter_table::owner_hash;

const TABLE: &str = "table";
const THREADS: usize = 2;
const ROWS: u64 = 10_000_000;
const DIM: usize = 64;
/// Weights, and the sums of Adagrad.
const ROW_BYTES: usize = 2 * 4 * DIM;
const BATCH: usize = 4096 * 26;
const BUDGET: usize = 512 << 20;

fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["budget", dir] => budget(dir.as_ref()),
        ["speed", dir, library] => speed::run(dir.as_ref(), library.as_ref()),
        ["saves", dir] => saves::run(dir.as_ref()),
        _ => bail!("give 'budget DIR', 'speed DIR LIBROCKSDB' or 'saves DIR'"),
    }
}

/// The buffers of a step.
struct Buffers {
    out: Vec<f32>,
    grads: Vec<f32>,
}

impl Buffers {
    fn new() -> Self {
        let grads = (0..BATCH * DIM).map(|at| ((at % 7) as f32 - 2.5) / 100.0).collect();
        Self { out: vec![1.0; BATCH * DIM], grads }
    }

    fn step(&mut self, ps: &HeterPs, keys: &[u64]) -> Result<()> {
        ps.pull_sparse(TABLE, keys, &mut self.out[..keys.len() * DIM])?;
        Ok(ps.push_sparse(TABLE, keys, &self.grads[..keys.len() * DIM]).map(drop)?)
    }

    /// A table whose `rows` have each had a step.
    fn filled(&mut self, table: TableConfig, rows: u64) -> Result<HeterPs> {
        let ps = HeterPs::builder().threads(THREADS).table(table).build()?;
        all_keys(rows).try_for_each(|keys| self.step(&ps, &keys))?;
        Ok(ps)
    }
}

fn all_keys(rows: u64) -> impl Iterator<Item = Vec<u64>> {
    let batch = move |first| (first..rows.min(first + BATCH as u64)).map(owner_hash).collect();
    (0..rows).step_by(BATCH).map(batch)
}

/// `len` keys, drawn evenly from a table of `rows`.
fn uniform(round: u64, len: usize, rows: u64) -> Vec<u64> {
    (0..len as u64).map(|at| owner_hash(owner_hash(!(round << 32 | at)) % rows)).collect()
}

fn spilling(dir: &Path) -> TableConfig {
    TableConfig::new(TABLE, DIM).memory_bytes(BUDGET).spill_dir(dir)
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed().as_secs_f64() * 1e3))
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Runs `work`, and prints its time and the most memory that the whole process has held meanwhile.
fn phase<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::fs::write("/proc/self/clear_refs", "5")?;
    let (result, ms) = timed(work)?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    let bytes = line.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0;
    println!("{name}: {:.1} s, at most {:.2} times the budget", ms / 1e3, bytes / BUDGET as f64);
    Ok(result)
}

fn budget(dir: &Path) -> Result<()> {
    let (mut buffers, folder) = (Buffers::new(), tempfile::tempdir_in(dir)?);
    let ps = phase("filling", || buffers.filled(spilling(dir), ROWS))?;
    phase("30 million uniform keys", || {
        (0..3 * ROWS / BATCH as u64).try_for_each(|at| buffers.step(&ps, &uniform(at, BATCH, ROWS)))
    })?;
    let share = ps.memory(TABLE)?.file_bytes as f64 / (ROWS as f64 * ROW_BYTES as f64);
    println!("the file: {share:.2} times the rows");
    phase("saving", || Ok(ps.save(&folder)?))?;
    let sample = uniform(0, BATCH, ROWS);
    ps.lookup(TABLE, &sample, &mut buffers.grads)?;
    phase("loading in place", || Ok(ps.load(&folder)?))?;
    drop(ps);
    let load = Load::new().memory_bytes(BUDGET).spill_dir(dir);
    let builder = HeterPs::builder().threads(THREADS);
    let ps = phase("loading", || Ok(builder.load_with(&Checkpoint::open(&folder)?, &load)?))?;
    ps.lookup(TABLE, &sample, &mut buffers.out)?;
    ensure!(ps.len(TABLE)? == ROWS as usize && buffers.out == buffers.grads, "the rows differ");
    Ok(())
}
