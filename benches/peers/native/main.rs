//! The contenders of `cargo xtask peers` that are written in Rust: `peer heter-ps|floor THREADS`.
//!
//! `../contenders/__init__.py` describes the requests.

mod floor;
mod store;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

// The twins of the constants in `../workload.py`.
const FEATURES: usize = 26;
const BATCH: usize = 4096 * FEATURES;
const BAGS: usize = 512;
const LEARNING_RATE: f32 = 0.05;

#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "lowercase")]
enum Request {
    Build(Shape),
    Load { rows: PathBuf, offsets: Option<PathBuf>, batch: Option<usize> },
    Time { operation: Operation, batches: Vec<usize> },
    Checksum,
}

#[derive(Clone, Copy, Deserialize)]
struct Shape {
    rows: usize,
    dim: usize,
    tables: usize,
    /// Whether a table evicts by LRU to stay at its `rows`.
    #[serde(default)]
    limited: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Lookup,
    Step,
    Insert,
    /// A step, in the middle of which the next batch is prefetched while a model computes.
    Prefetched,
}

struct Batch {
    rows: Vec<u32>,
    /// The raw id of each of `rows`.
    keys: Vec<u64>,
    /// For each table, the offsets of its bags in its slice of the keys.
    offsets: Vec<usize>,
}

/// Tables that are filled and ready.
trait Contender {
    fn run(&mut self, operation: Operation, batch: &Batch) -> Result<()>;

    /// The time that [`Operation::Prefetched`] takes beside the model's.
    fn prefetched(&mut self, _batch: &Batch, _next: &Batch) -> Result<Duration> {
        bail!("this contender cannot prefetch")
    }

    /// The vectors that the last operation read.
    fn output(&self) -> &[f32];
}

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [name, threads] = &args[..] else { bail!("usage: peer heter-ps|floor THREADS") };
    let threads = threads.parse().context("THREADS must be a number")?;
    let mut contender: Option<Box<dyn Contender>> = None;
    let mut loaded = Vec::new();
    for line in std::io::stdin().lines() {
        let answer = match serde_json::from_str(&line?)? {
            Request::Build(shape) => {
                // The old tables go before the new ones come.
                drop(contender.take());
                contender = Some(match name.as_str() {
                    "heter-ps" => Box::new(store::Store::new(shape, threads)?),
                    "floor" => Box::new(floor::Floor::new(shape, threads)?),
                    _ => bail!("no contender is called {name}"),
                });
                Value::Null
            }
            Request::Load { rows, offsets, batch } => {
                loaded = load(&rows, offsets.as_deref(), batch.unwrap_or(BATCH))?;
                Value::Null
            }
            Request::Time { operation, batches } => {
                let contender = contender.as_mut().context("nothing is built")?;
                let time = |at: usize| {
                    if operation == Operation::Prefetched {
                        let next = &loaded[(at + 1) % loaded.len()];
                        return Ok(contender.prefetched(&loaded[at], next)?.as_secs_f64());
                    }
                    let start = Instant::now();
                    contender.run(operation, &loaded[at])?;
                    Ok(start.elapsed().as_secs_f64())
                };
                json!(batches.into_iter().map(time).collect::<Result<Vec<_>>>()?)
            }
            Request::Checksum => {
                let contender = contender.as_mut().context("nothing is built")?;
                contender.run(Operation::Lookup, &loaded[0])?;
                json!(contender.output().iter().copied().map(f64::from).sum::<f64>())
            }
        };
        println!("{answer}");
    }
    Ok(())
}

fn load(rows: &Path, offsets: Option<&Path>, len: usize) -> Result<Vec<Batch>> {
    let read = |path: &Path| -> Result<Vec<u32>> {
        let bytes = std::fs::read(path).with_context(|| path.display().to_string())?;
        Ok(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
    };
    let (rows, offsets) = (read(rows)?, offsets.map(read).transpose()?.unwrap_or_default());
    let batch = |(rows, offsets): (&[u32], &[u32])| Batch {
        rows: rows.to_vec(),
        keys: rows.iter().map(|&row| raw_key(row as usize)).collect(),
        offsets: offsets.iter().map(|&offset| offset as usize).collect(),
    };
    let offsets = offsets.chunks(FEATURES * (BAGS + 1)).chain(std::iter::repeat(&[][..]));
    Ok(rows.chunks(len).zip(offsets).map(batch).collect())
}

/// The raw id of a row number: its SplitMix64.
fn raw_key(row: usize) -> u64 {
    heter_table::owner_hash(row as u64)
}

/// Floats on huge pages, as the peers' tensors are.
struct Floats(memmap2::MmapMut);

impl Floats {
    /// `len` small values, as gradients and first weights are.
    fn new(len: usize) -> Result<Self> {
        let map = memmap2::MmapMut::map_anon(len * size_of::<f32>())?;
        // A kernel without huge pages refuses the advice, and then no contender has them.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        let mut floats = Self(map);
        for (at, value) in floats.iter_mut().enumerate() {
            *value = (raw_key(at) >> 40) as f32 / (1 << 24) as f32 * 0.02 - 0.01;
        }
        Ok(floats)
    }
}

impl std::ops::Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }
}

impl std::ops::DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}
