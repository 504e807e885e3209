//! The workload for which NVIDIA publishes DynamicEmb's and FBGEMM's times: a pull and a push of
//! 1,048,570 raw ids, unpooled, over ten tables of 128 floats and 2^24 rows in all.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use heter_cli::internal::{fill, gradients, key};
use heter_device::DeviceBuffer;
use heter_ps::{DevicePull, DevicePush, HeterPs, Optimizer, Resource, TableConfig};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::Rig;

const TABLES: [&str; 10] = ["t0", "t1", "t2", "t3", "t4", "t5", "t6", "t7", "t8", "t9"];
const ROWS: usize = (1 << 24) / TABLES.len();
const KEYS: usize = (1 << 20) / TABLES.len();
const DIM: usize = 128;

/// About the device memory that it takes if a row has that many `vectors`.
pub(super) fn bytes(vectors: usize) -> usize {
    TABLES.len() * (ROWS * (4 * DIM * vectors + 64) + KEYS * 16 * DIM) / 8 * 9
}

/// The `number`th batch of `len` keys, drawn as NVIDIA draws them: the whole part of a continuous
/// power law from 1 to `rows`, with the exponent 1.05.
fn draw(rows: usize, number: u64, len: usize) -> Vec<u64> {
    const GAMMA: f64 = 1.0 - 1.05;
    let top = (rows as f64).powf(GAMMA);
    let row = |at: u64| {
        let share = heter_table::owner_hash(number << 32 | at) as f64 / u64::MAX as f64;
        ((1.0 + share * (top - 1.0)).powf(1.0 / GAMMA) as u64).min(rows as u64 - 1)
    };
    (0..len as u64).map(row).map(key).collect()
}

/// With `cached`, a GPU holds so many of each table's `rows`, under Adam, and the host the others.
fn server(
    resource: Resource,
    tables: &[&str],
    optimizer: &str,
    (rows, cached): (usize, Option<usize>),
) -> Result<HeterPs> {
    let optimizer = Optimizer::by_name(optimizer)?;
    let builder = HeterPs::builder().resource(resource).capacity(rows);
    let add = |builder: heter_ps::Builder, name: &&str| {
        let table = TableConfig::new(*name, DIM).optimizer(optimizer.clone());
        let bytes = cached.map(|rows| rows * (3 * 4 * DIM + 64));
        builder.table(bytes.into_iter().fold(table, TableConfig::cache_bytes))
    };
    Ok(tables.iter().fold(builder, add).build()?)
}

/// With `cached`, the GPU holds that many percent of the rows.
pub(super) fn measure(rig: &Rig, optimizer: &str, cached: Option<usize>) -> Result<Value> {
    let (stream, rows, len) = (&rig.stream, ROWS / rig.shrink, KEYS / rig.shrink);
    let ps = server(
        Resource::cuda([0]),
        &TABLES,
        optimizer,
        (rows, cached.map(|share| rows * share / 100)),
    )?;
    // The hot rows come last, and so start in a cache.
    for keys in Vec::from_iter(fill(rows as u64).flatten()).rchunks(len) {
        let (keys, out) = (rig.upload(keys)?, stream.device().alloc(keys.len() * DIM)?);
        TABLES.iter().try_for_each(|table| ps.on(stream).pull_sparse(table, &keys, &out))?;
    }
    // Every table of every step has keys of its own, so no pull reuses the plan of the last step.
    let batches = (0..rig.rounds() * TABLES.len()).into_par_iter();
    let batches: Vec<_> = batches.map(|number| draw(rows, number as u64, len)).collect();
    let keys = batches.iter().map(|keys| rig.upload(keys)).collect::<Result<Vec<_>>>()?;
    let host_grads = gradients(len * DIM);
    let buffers = || TABLES.iter().map(|_| rig.upload(&host_grads)).collect::<Result<Vec<_>>>();
    let (outs, grads) = (buffers()?, buffers()?);

    let of = |round: usize| TABLES.into_iter().zip(&keys[round * TABLES.len()..]);
    let pull = |round| {
        let pulls = of(round)
            .zip(&outs)
            .map(|((table, keys), out)| DevicePull::new(stream, table, keys, out));
        ps.pull_many_on_devices(&pulls.collect::<Vec<_>>())
    };
    let push = |round| {
        let pushes = of(round)
            .zip(&grads)
            .map(|((table, keys), grads)| DevicePush::new(stream, table, keys, grads));
        ps.push_many_on_devices(&pushes.collect::<Vec<_>>())
    };
    let step = rig.time(|round| Ok(pull(round).and_then(|()| push(round)).map(drop)?))?;
    let forward = rig.time(|round| Ok(pull(round)?))?;

    let first_table: Vec<_> = batches.iter().step_by(TABLES.len()).collect();
    let difference = compare(rig, optimizer, &first_table, &host_grads, &outs[0])?;
    let distinct =
        batches[..TABLES.len()].iter().map(|keys| keys.iter().collect::<HashSet<_>>().len());
    Ok(json!({
        "rows": rows * TABLES.len(),
        "keys": len * TABLES.len(),
        "distinct_keys": distinct.sum::<usize>(),
        "step_ms": step.in_ms(),
        "pull_ms": forward.in_ms(),
        "largest_difference_from_cpu": difference,
    }))
}

/// Takes the first table's steps on the CPU too, and holds its last batch against `pulled`.
fn compare(
    rig: &Rig,
    optimizer: &str,
    batches: &[&Vec<u64>],
    grads: &[f32],
    pulled: &DeviceBuffer<f32>,
) -> Result<f32> {
    let (cpu, mut expected) =
        (server(Resource::cpu(1), &TABLES[..1], optimizer, (0, None))?, vec![0.0; grads.len()]);
    batches.iter().try_for_each(|keys| cpu.push_sparse(TABLES[0], keys, grads).map(drop))?;
    cpu.lookup(TABLES[0], batches[batches.len() - 1], &mut expected)?;
    let pairs = rig.stream.to_vec(pulled)?.into_iter().zip(expected);
    let largest = pairs.map(|(gpu, cpu)| (gpu - cpu).abs()).max_by(f32::total_cmp).unwrap_or(0.0);
    // A GPU sums the gradients of a hot key in another order, so the last bits may differ.
    ensure!(largest <= 1e-4, "a weight differs from the CPU's by {largest}");
    Ok(largest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_has_as_many_distinct_keys_as_the_one_that_nvidia_timed() {
        let distinct = |number| HashSet::<u64>::from_iter(draw(ROWS, number, KEYS)).len();
        let all: usize = (0..TABLES.len() as u64).map(distinct).sum();
        assert!(all.abs_diff(350_280) < 1500, "{all}");
    }
}
