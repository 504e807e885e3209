//! Times a save and a load of a large table beside the least work that either could do, on Linux.
//!
//! `cargo run --release -p heter-ps --example checkpoint_speed -- DIR [GIGABYTES] [ROUNDS] [SHARDS]`
//!
//! The floors use as many threads as the save and the load, and huge pages as the table does. Both
//! the load and its floor read files that were just written, so the disk hides nothing.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{env, thread};

use heter_ps::{Adam, HeterPs, Resource, TableConfig};
use heter_table::owner_hash;
use memmap2::MmapMut;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const DIM: usize = 64;
/// The key, the weights, two moments and two powers.
const ROW_BYTES: usize = 8 + 3 * 4 * DIM + 8;
const BLOCK_BYTES: usize = 512 << 10;

fn main() -> Result<()> {
    let mut args = env::args().skip(1);
    let parent = args.next().ok_or("usage: checkpoint_speed DIR [GIGABYTES] [ROUNDS] [SHARDS]")?;
    let gigabytes: f64 = args.next().map_or(Ok(2.0), |text| text.parse())?;
    let rounds: usize = args.next().map_or(Ok(3), |text| text.parse())?;
    let shards: usize = args.next().map_or(Ok(1), |text| text.parse())?;
    let threads = thread::available_parallelism()?.get().clamp(2, 16);
    let builder = HeterPs::builder().resource(Resource::cpu(shards));

    let (rows, empty) = ((gigabytes * 1e9) as usize / ROW_BYTES, resident("VmRSS")?);
    let ps =
        builder.clone().table(TableConfig::new("t", DIM).optimizer(Adam::new(0.01))).build()?;
    fill(&ps, rows)?;
    let table = resident("VmRSS")? - empty;
    println!("{rows} rows, {:.2} GB in memory, {shards} shards, {threads} threads", table / 1e9);

    for _ in 0..rounds {
        let dir = tempfile::tempdir_in(&parent)?;
        let files: Vec<_> = (0..threads).map(|n| dir.path().join(format!("floor-{n}"))).collect();
        let share = rows * ROW_BYTES / threads;
        let ((), write, _) = measure(|| each(&files, |file| write_synced(file, share)).map(drop))?;
        let (_, save, save_peak) = measure(|| Ok(ps.save(dir.path())?))?;
        let read = measure(|| each(&files, read_checksummed))?.1;
        let (loaded, load, load_peak) = measure(|| Ok(builder.clone().load(dir.path())?))?;
        let sample = Vec::from_iter((0..rows as u64).step_by(1000).map(owner_hash));
        assert!(
            loaded.len("t")? == rows
                && loaded.read_rows("t", &sample)? == ps.read_rows("t", &sample)?
        );
        for (name, seconds, floor, extra) in
            [("save", save, write, save_peak), ("load", load, read, load_peak - table)]
        {
            let (ratio, extra) = (seconds / floor, 100.0 * extra / table);
            println!("{name} {seconds:.2} s, floor {floor:.2} s: {ratio:.2}x, {extra:+.1}% memory");
        }
    }
    Ok(())
}

/// Steps each row once, so that no part of it is zeros.
fn fill(ps: &HeterPs, rows: usize) -> Result<()> {
    const BATCH: usize = 4096;
    let grads: Vec<f32> = (0..BATCH * DIM).map(|at| (at as f32 + 1.0).sin()).collect();
    for first in (0..rows).step_by(BATCH) {
        let keys = Vec::from_iter((first..rows.min(first + BATCH)).map(|n| owner_hash(n as u64)));
        ps.push_sparse("t", &keys, &grads[..keys.len() * DIM])?;
    }
    Ok(())
}

/// The outcome of `work`, its seconds, and the most bytes by which it raised the resident memory.
fn measure<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64, f64)> {
    // This resets the peak.
    fs::write("/proc/self/clear_refs", "5")?;
    let (before, start) = (resident("VmRSS")?, Instant::now());
    let outcome = work()?;
    Ok((outcome, start.elapsed().as_secs_f64(), resident("VmHWM")? - before))
}

fn resident(name: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find(|line| line.starts_with(name));
    let kibibytes = line.and_then(|line| line.split_whitespace().nth(1)).ok_or("no such line")?;
    Ok(1024.0 * kibibytes.parse::<f64>()?)
}

/// Works on each file on a thread of its own.
fn each<T: Send>(
    files: &[PathBuf],
    work: impl Fn(&Path) -> io::Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads: Vec<_> = files.iter().map(|file| scope.spawn(|| work(file))).collect();
        threads.into_iter().map(|thread| Ok(thread.join().expect("a floor panicked")?)).collect()
    })
}

fn write_synced(path: &Path, bytes: usize) -> io::Result<()> {
    let block = Vec::from_iter((0..BLOCK_BYTES as u64).map(|at| owner_hash(at) as u8));
    let mut file = File::create(path)?;
    for start in (0..bytes).step_by(BLOCK_BYTES) {
        file.write_all(&block[..BLOCK_BYTES.min(bytes - start)])?;
    }
    file.sync_all()
}

fn read_checksummed(path: &Path) -> io::Result<(MmapMut, u32)> {
    let mut file = File::open(path)?;
    let mut memory = MmapMut::map_anon(file.metadata()?.len() as usize)?;
    #[cfg(target_os = "linux")]
    memory.advise(memmap2::Advice::HugePage)?;
    let mut sum = crc32fast::Hasher::new();
    for block in memory.chunks_mut(BLOCK_BYTES) {
        file.read_exact(block)?;
        sum.update(block);
    }
    Ok((memory, sum.finalize()))
}
