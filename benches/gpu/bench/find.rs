//! The workload for which NVIDIA publishes HierarchicalKV's rates: 2^20 distinct keys a call, of
//! which 60% are in a table of as many rows as its own holds at half load.

use anyhow::{Result, ensure};
use heter_cli::internal::{fill, key};
use heter_ps::{HeterPs, Resource, Sgd, TableConfig};
use serde_json::{Value, json};

use super::Rig;

const TABLE: &str = "t";
const KEYS: usize = 1 << 20;

fn rows(dim: usize) -> usize {
    if dim <= 32 { 64 << 20 } else { 32 << 20 }
}

/// About the device memory that it takes, with the rows that the timed calls create.
pub(super) fn bytes(dim: usize) -> usize {
    (rows(dim) + (20 << 20)) * (4 * dim + 96)
}

/// Three of five keys are among the `rows`, in no order. The others are new in every round.
fn batch(rows: usize, len: usize, round: usize) -> Vec<u64> {
    // A prime above any row count, so that multiplying by it permutes the rows.
    const SCATTER: u128 = 2_654_435_761;
    let row = |at: usize| {
        if at % 5 < 3 { (at as u128 * SCATTER % rows as u128) as usize } else { rows + at }
    };
    (round * len..(round + 1) * len).map(|at| key(row(at) as u64)).collect()
}

pub(super) fn measure(rig: &Rig, dim: usize) -> Result<Value> {
    let (stream, rows, len) = (&rig.stream, rows(dim) / rig.shrink, KEYS / rig.shrink);
    let server = |resource, capacity| {
        let table = TableConfig::new(TABLE, dim).optimizer(Sgd::new(0.1));
        HeterPs::builder().resource(resource).capacity(capacity).table(table).build()
    };
    let new_keys = (0..rig.rounds() * len).filter(|at| at % 5 >= 3).count();
    let ps = server(Resource::cuda([0]), rows + new_keys)?;
    for keys in fill(rows as u64) {
        let (keys, out) = (rig.upload(&keys)?, stream.device().alloc(keys.len() * dim)?);
        ps.on(stream).pull_sparse(TABLE, &keys, &out)?;
    }
    let keys = (0..rig.rounds()).map(|round| rig.upload(&batch(rows, len, round)));
    let (keys, out) = (keys.collect::<Result<Vec<_>>>()?, stream.device().alloc(len * dim)?);

    // A row's first value depends on its key alone, so an empty table on the CPU knows them all.
    let (last, mut expected) = (rig.rounds() - 1, vec![0.0; len * dim]);
    server(Resource::cpu(1), 0)?.pull_sparse(TABLE, &batch(rows, len, last), &mut expected)?;
    let find = rig.time(|round| Ok(ps.on(stream).lookup(TABLE, &keys[round], &out)?))?;
    let found = stream.to_vec(&out)?;
    let find_or_insert =
        rig.time(|round| Ok(ps.on(stream).pull_sparse(TABLE, &keys[round], &out)?))?;
    ensure!(stream.to_vec(&out)? == expected, "pulled rows differ from the CPU's");
    ensure!(ps.len(TABLE)? == rows + new_keys, "the table has {} rows", ps.len(TABLE)?);
    let misses = expected.chunks_mut(dim).zip(last * len..).filter(|(_, at)| at % 5 >= 3);
    misses.for_each(|(row, _)| row.fill(0.0));
    ensure!(found == expected, "rows that were looked up differ from the CPU's");
    Ok(json!({
        "rows": rows,
        "keys": len,
        "find_ms": find.in_ms(),
        "find_keys_per_s": find.per_second(len),
        "find_or_insert_ms": find_or_insert.in_ms(),
        "find_or_insert_keys_per_s": find_or_insert.per_second(len),
    }))
}
