//! Times a save and a load of a large table beside plain writes and reads of as many bytes, on Linux.
//!
//! `cargo run --release -p heter-ps --example checkpoint_speed -- DIR [GIGABYTES] [ROUNDS] [SHARDS]`
//!
//! Each has two floors: a plain program on one thread, and a tuned one on as many threads as the
//! save and the load have, with huge pages. All reads are of files that were just written.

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
    let rounds = args.next().map_or(Ok(5), |text| text.parse::<usize>())?.max(1);
    let shards: usize = args.next().map_or(Ok(1), |text| text.parse())?;
    let threads = thread::available_parallelism()?.get().clamp(2, 16);
    let builder = HeterPs::builder().resource(Resource::cpu(shards));

    let (rows, empty) = ((gigabytes * 1e9) as usize / ROW_BYTES, resident("VmRSS")?);
    let ps =
        builder.clone().table(TableConfig::new("t", DIM).optimizer(Adam::new(0.01))).build()?;
    fill(&ps, rows)?;
    let table = resident("VmRSS")? - empty;
    println!("{rows} rows, {:.2} GB in memory, {shards} shards, {threads} threads", table / 1e9);

    let (mut saves, mut loads) = (Vec::new(), Vec::new());
    let (bytes, sample) = (rows * ROW_BYTES, Vec::from_iter((0..1000).map(owner_hash)));
    for _ in 0..rounds {
        let (plain, tuned) = (floors(&parent, bytes, 1)?, floors(&parent, bytes, threads)?);
        let dir = tempfile::tempdir_in(&parent)?;
        let (_, save, save_peak) = measure(bytes, || Ok(ps.save(&dir)?))?;
        let (loaded, load, load_peak) = measure(bytes, || Ok(builder.clone().load(&dir)?))?;
        assert!(
            loaded.len("t")? == rows
                && loaded.read_rows("t", &sample)? == ps.read_rows("t", &sample)?
        );
        saves.push([save, plain[0], tuned[0], save_peak / table]);
        loads.push([load, plain[1], tuned[1], load_peak / table - 1.0]);
    }
    report("save", &saves);
    report("load", &loads);
    Ok(())
}

/// Each round has the seconds of the call and of its two floors, and its share of extra memory.
fn report(name: &str, rounds: &[[f64; 4]]) {
    let [own, plain, tuned, extra] = [0, 1, 2, 3].map(|column| {
        let mut values = Vec::from_iter(rounds.iter().map(|round| round[column]));
        values.sort_by(f64::total_cmp);
        values
    });
    let (median, last) = (rounds.len() / 2, rounds.len() - 1);
    let show = |s: &[f64]| format!("{:.2} s ({:.2} to {:.2})", s[median], s[0], s[last]);
    println!("{name}: {}, extra memory {:.1}% at most", show(&own), 100.0 * extra[last]);
    for (name, floor) in [("plain", plain), ("tuned", tuned)] {
        println!("  {:.2} times the {name} floor of {}", own[median] / floor[median], show(&floor));
    }
}

/// The seconds to write and sync `bytes`, and to read and checksum them into fresh memory.
fn floors(parent: &str, bytes: usize, threads: usize) -> Result<[f64; 2]> {
    let dir = tempfile::tempdir_in(parent)?;
    let files: Vec<_> = (0..threads).map(|n| dir.path().join(n.to_string())).collect();
    let write = measure(bytes, || each(&files, |file| write_synced(file, bytes / threads)))?.1;
    let read = measure(bytes, || each(&files, |file| read_checksummed(file, threads > 1)))?.1;
    Ok([write, read])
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
fn measure<T>(bytes: usize, work: impl FnOnce() -> Result<T>) -> Result<(T, f64, f64)> {
    // A virtual machine may hand free pages to its host, and then takes seconds to get them back.
    // Using and freeing the `bytes` that the work needs keeps that out of the timing.
    fresh_memory(bytes + bytes / 4, true)?.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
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

fn read_checksummed(path: &Path, huge: bool) -> io::Result<(MmapMut, u32)> {
    let mut file = File::open(path)?;
    let mut memory = fresh_memory(file.metadata()?.len() as usize, huge)?;
    let mut sum = crc32fast::Hasher::new();
    for block in memory.chunks_mut(BLOCK_BYTES) {
        file.read_exact(block)?;
        sum.update(block);
    }
    Ok((memory, sum.finalize()))
}

fn fresh_memory(bytes: usize, huge: bool) -> io::Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes)?;
    if huge {
        #[cfg(target_os = "linux")]
        memory.advise(memmap2::Advice::HugePage)?;
    }
    Ok(memory)
}
