//! A step on Zipf keys: in memory, under a budget, and over RocksDB with as much memory.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use heter_ps::{HeterPs, TableConfig};
use heter_table::owner_hash;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use crate::rocks::Rocks;
use crate::{BATCH, Buffers, DIM, ROWS, TABLE, all_keys, median, spilling, timed};

/// Enough steps to fill the caches with the rows that are hot.
const WARM_UP: usize = 60;
const ROUNDS: usize = 41;
const COLD_ROUNDS: usize = 15;
/// What a model is taken to spend between a pull and its push.
const MODEL: Duration = Duration::from_millis(250);

/// Takes a step on a batch, knowing the next, and gives its milliseconds.
type Step<'a> = &'a mut dyn FnMut(&[u64], &[u64]) -> Result<f64>;

fn zipf(number: usize) -> Vec<u64> {
    // A prime above any row count, so that multiplying by it permutes the rows.
    const SCATTER: u128 = (1 << 61) - 1;
    let zipf = Zipf::new(ROWS as f64, 1.05).expect("there are rows");
    let mut random = Random::seed_from_u64(number as u64);
    let mut row = || ((random.sample(zipf) as u128 - 1) * SCATTER % u128::from(ROWS)) as u64;
    (0..BATCH).map(|_| owner_hash(row())).collect()
}

pub(crate) fn run(dir: &Path, library: &Path) -> Result<()> {
    let (folder, mut buffers) = (tempfile::tempdir_in(dir)?, [(); 3].map(|()| Buffers::new()));
    let [a, b, c] = &mut buffers;
    let mut rocks = Rocks::open(library, folder.path())?;
    all_keys(ROWS).try_for_each(|keys| rocks.create(&keys))?;
    rocks.compact();
    let whole = a.filled(TableConfig::new(TABLE, DIM), ROWS)?;
    let tiered = b.filled(spilling(folder.path()), ROWS)?;

    let (mut batches, mut times) = ((0..).map(zipf).peekable(), [const { Vec::new() }; 3]);
    for keys in batches.by_ref().take(WARM_UP + ROUNDS) {
        times[0].push(timed(|| a.step(&whole, &keys))?.1);
        times[1].push(timed(|| b.step(&tiered, &keys))?.1);
        times[2].push(timed(|| rocks.step(&keys, &mut c.out, &c.grads))?.1);
        ensure!(a.out == b.out, "a budget has changed a row");
    }
    ensure!(
        c.out.iter().all(|value| value.is_finite()) && c.out[0] != 0.0,
        "RocksDB trains nothing"
    );
    drop(whole);
    let [whole, own, theirs] = times.map(|mut own| median(own.split_off(WARM_UP)));
    println!("in memory: {whole:.1} ms a step");
    println!("under the budget: {own:.1} ms, {:.2} of that speed", whole / own);
    println!("RocksDB: {theirs:.1} ms, {:.1} times as long", theirs / own);

    let mut cold = |name: &str, step: Step| {
        let mut round = |_| {
            let keys = batches.next().expect("there is no end");
            drop_page_cache(folder.path())?;
            step(&keys, batches.peek().expect("there is no end"))
        };
        let ms = median((0..COLD_ROUNDS).map(&mut round).collect::<Result<_>>()?);
        println!("page cache dropped, {name}: {ms:.1} ms");
        anyhow::Ok(())
    };
    cold("RocksDB", &mut |keys, _| Ok(timed(|| rocks.step(keys, &mut c.out, &c.grads))?.1))?;
    cold("under the budget", &mut |keys, _| around_a_model(&tiered, b, keys, &[]))?;
    cold("with prefetch", &mut |keys, next| around_a_model(&tiered, b, keys, next))
}

/// The milliseconds that a step spends in the table's calls.
fn around_a_model(ps: &HeterPs, buffers: &mut Buffers, keys: &[u64], next: &[u64]) -> Result<f64> {
    let ((), before) = timed(|| {
        ps.pull_sparse(TABLE, keys, &mut buffers.out)?;
        Ok(ps.prefetch(TABLE, next)?)
    })?;
    std::thread::sleep(MODEL);
    Ok(before + timed(|| Ok(ps.push_sparse(TABLE, keys, &buffers.grads)?))?.1)
}

/// Takes this process's files under `dir` out of the page cache, those without a name too.
fn drop_page_cache(dir: &Path) -> Result<()> {
    let dir = dir.canonicalize()?;
    for link in std::fs::read_dir("/proc/self/fd")? {
        let link = link?.path();
        // RocksDB closes files as it pleases.
        let is_ours = link.read_link().is_ok_and(|path| path.starts_with(&dir));
        let Some(file) = is_ours.then(|| File::open(link).ok()).flatten() else { continue };
        file.sync_all()?;
        // SAFETY: the file is open, and the call touches no memory.
        let code =
            unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
        ensure!(code == 0, std::io::Error::from_raw_os_error(code));
    }
    Ok(())
}
