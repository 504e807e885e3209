//! What a save in the background costs the steps beside it, and what a delta costs.

use std::path::Path;

use anyhow::{Result, ensure};
use heter_ps::checkpoint::Writer;
use heter_ps::{HeterPs, Save, TableConfig};

use crate::{BATCH, Buffers, DIM, ROW_BYTES, TABLE, all_keys, median, timed, uniform};

pub(crate) fn run(dir: &Path) -> Result<()> {
    [4096, BATCH].into_iter().try_for_each(|batch| beside_steps(dir, batch))?;
    deltas(dir)
}

/// The sum of the bits of all weights.
fn checksum(ps: &HeterPs, rows: u64) -> Result<u64> {
    all_keys(rows).try_fold(0, |sum, keys| {
        let mut out = vec![0.0; keys.len() * DIM];
        ps.lookup(TABLE, &keys, &mut out)?;
        Ok(sum + out.iter().map(|value| u64::from(value.to_bits())).sum::<u64>())
    })
}

fn beside_steps(dir: &Path, batch: usize) -> Result<()> {
    let (rows, folder) = (1_600_000_000 / (8 + ROW_BYTES as u64), tempfile::tempdir_in(dir)?);
    let mut buffers = Buffers::new();
    let ps = buffers.filled(TableConfig::new(TABLE, DIM), rows)?;
    let (mut batches, grads) =
        ((0..).map(|at| uniform(at, batch, rows)), &buffers.grads[..batch * DIM]);
    let mut push = || {
        let keys = batches.next().expect("there is no end");
        timed(|| Ok(ps.push_sparse(TABLE, &keys, grads)?)).map(|(_, ms)| ms)
    };
    let usual = median((0..21).map(|_| push()).collect::<Result<_>>()?);
    let (then, mut writer, mut times) = (checksum(&ps, rows)?, Writer::lock(&folder)?, Vec::new());
    let (pending, call) = timed(|| Ok(ps.save_in_background(&mut writer, Save::new())?))?;
    let (_, whole) = timed(|| {
        while !pending.is_done() {
            times.push(push()?);
        }
        Ok(pending.wait()?)
    })?;
    let (longest, count) = (times.iter().copied().fold(0.0, f64::max), times.len());
    println!("1.6 GB beside pushes of {batch} uniform keys, which alone take {usual:.1} ms:");
    println!("  the call takes {call:.0} ms and the save {:.1} s", whole / 1e3);
    println!("  {count} pushes, of {:.1} ms in the median and {longest:.0} at most", median(times));
    ensure!(checksum(&HeterPs::builder().load(&folder)?, rows)? == then, "the save has other rows");
    Ok(())
}

fn deltas(dir: &Path) -> Result<()> {
    let (mut buffers, mut runs) = (Buffers::new(), Vec::new());
    for rows in [100_000, 6_000_000] {
        let ps = buffers.filled(TableConfig::new(TABLE, DIM).track_changes(true), rows)?;
        let folder = tempfile::tempdir_in(dir)?;
        ps.save(&folder)?;
        runs.push((rows, ps, Writer::lock(&folder)?, Vec::new(), folder));
    }
    for round in 0..31 {
        for (rows, ps, writer, times, _) in &mut runs {
            buffers.step(ps, &uniform(round, 1000, *rows))?;
            let (saved, ms) = timed(|| Ok(ps.save_with(writer, &Save::new().delta(true))?))?;
            ensure!(saved.is_delta, "the save was a full one");
            times.push(ms);
        }
    }
    for (rows, _, _, times, _) in runs {
        println!("a delta of 1,000 rows on {rows}: {:.1} ms", median(times));
    }
    Ok(())
}
