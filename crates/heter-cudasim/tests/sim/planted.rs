//! Each kernel passes as written, and is caught with its fault under every one of 20 schedules.

use std::collections::BTreeSet;

use heter_device::{Device, Grid, Result};

use crate::{compile, run, stream};

const SEEDS: std::ops::Range<usize> = 0..20;

/// Runs `body` on 128 zeros with two blocks of 64 threads, as it is and with `good` turned into `bad`.
#[track_caller]
fn check(body: &str, good: &str, bad: &str, report: &str) {
    assert!(body.contains(good));
    let (right, wrong) = (compile("u32", body), compile("u32", &body.replace(good, bad)));
    for seed in SEEDS {
        run(&right, Grid::new(2, 64), &[0u32; 128], seed).unwrap();
        let error = run(&wrong, Grid::new(2, 64), &[0u32; 128], seed).unwrap_err().to_string();
        assert!(error.contains(report) && error.contains("`k`"), "seed {seed}: {error}");
    }
}

#[test]
fn a_cas_turned_into_load_and_store() {
    let insert = "for (u32 slot = i * i % 128;; slot = (slot + 1) % 128) {
        u32 old = atomicCAS(data + slot, 0, i + 1);
        if (old == 0) break;
    }";
    let plain = "data[slot]; if (old == 0) data[slot] = i + 1";
    check(insert, "atomicCAS(data + slot, 0, i + 1)", plain, "data race");
    let mut keys = run(&compile("u32", insert), Grid::new(2, 64), &[0u32; 128], 0).unwrap();
    keys.sort_unstable();
    assert_eq!(keys, (1..=128).collect::<Vec<_>>());
}

#[test]
fn an_out_of_bounds_write() {
    check("if (i + 1 < 128) data[i + 1] = i;", "< 128", "<= 128", "4 bytes at offset 512 of 512");
    let shared = "__shared__ u32 a[64], b[64];
        a[t] = t; b[t] = t; __syncthreads(); data[i] = a[data[i] + t] + b[63 - t];";
    check(shared, "a[t] = t", "a[t + 1] = t", "4 bytes at offset 256 of 256");
}

#[test]
fn a_missing_barrier() {
    let reverse = "__shared__ u32 s[64]; s[t] = i; __syncthreads(); data[i] = s[63 - t];";
    check(reverse, "__syncthreads();", "", "data race");
    let reuse = "__shared__ u32 s[64];
        s[t] = i; __syncthreads(); data[i] = s[63 - t]; /**/ __syncthreads();
        s[t] = 0; __syncthreads(); data[i] += s[0];";
    check(reuse, "/**/ __syncthreads();", "", "data race");
}

#[test]
fn a_missing_stream_sync() -> Result<()> {
    let ptx = compile("u32", "data[i] = 1;");
    // A device of its own, since another test's wait for all of device 0 would supply the sync.
    let device = Device::open(3)?;
    let kernel = device.load(&ptx)?.kernel("k")?;
    for synchronize in [true, false] {
        let (writer, reader, buffer) =
            (device.stream()?, device.stream()?, device.zeros::<u32>(64)?);
        let pinned = device.pinned::<u32>(64)?;
        // SAFETY: the arguments match, and the stand-in runs kernels only inside the calls below.
        unsafe {
            writer.launch(&kernel, Grid::new(1, 64), &[&buffer])?;
            writer.launch(&kernel, Grid::new(1, 64), &[&pinned.address()])?;
        }
        if synchronize {
            writer.synchronize()?;
        }
        assert_eq!(reader.to_vec(&buffer)?, [u32::from(synchronize); 64]);
        assert_eq!(pinned.host()?, [u32::from(synchronize); 64]);
    }
    Ok(())
}

#[test]
fn a_missing_warp_barrier() {
    let swap = "__shared__ u32 s[64]; s[t] = i; __syncwarp(3u << (t & 30)); data[i] = s[t ^ 1];";
    check(swap, "__syncwarp(3u << (t & 30));", "", "data race");
    check(swap, "t ^ 1", "t ^ 2", "data race");
}

#[test]
fn a_barrier_does_not_order_two_blocks() {
    let body = "data[i] = i; __syncthreads(); u32 v = data[i ^ 1]; __syncthreads(); data[i] = v;";
    check(body, "i ^ 1", "i ^ 64", "another block");
}

#[test]
fn a_divergent_shuffle() {
    let body = "if (t % 32 < 16) data[i] = __shfl_sync(0xffff, i, 0); __syncthreads(); data[i]++;";
    check(body, "0xffff", "ALL", "lanes of its mask never come");
    check(body, "0xffff", "0xff", "omits the lane itself");
}

#[test]
fn a_misaligned_access() {
    check(
        "if (i < 31) *(uint4*)(data + 4 * i + 4) = {i, i, i, i};",
        "+ 4)",
        "+ 2)",
        "not aligned to 16",
    );
}

#[test]
fn a_read_only_load_of_a_fresh_write() {
    let body = "data[i] = i; __syncthreads(); u32 v = __ldcg(data + (i ^ 1)); __syncthreads(); data[i] = v;";
    check(body, "__ldcg", "__ldg", "read-only load");
}

#[test]
fn wrong_memory_and_wrong_arguments() -> Result<()> {
    let near = Device::open(0)?;
    let (kernel, grid) =
        (near.load(&compile("u32", "data[i] = 1;"))?.kernel("k")?, Grid::new(1, 1));
    let (far, host) = (Device::open(2)?.alloc::<u32>(1)?, Box::new(0u32));
    let freed = near.alloc::<u32>(1)?.address();
    for (address, report) in [
        (far.address(), "without peer access"),
        (freed, "0x4"),
        (&raw const *host as u64, ""),
        (0, "0x0 is in no live allocation"),
    ] {
        let stream = stream(0)?;
        // SAFETY: the stand-in stops the kernel before the write.
        unsafe { stream.launch(&kernel, grid, &[&address]) }?;
        let error = stream.synchronize().unwrap_err().to_string();
        assert!(error.contains("error 700") && error.contains(report), "{error}");
    }
    // SAFETY: the stand-in refuses the launch.
    let error = unsafe { stream(0)?.launch(&kernel, grid, &[&0u32]) }.unwrap_err();
    assert!(error.to_string().contains("4 bytes of arguments, where it takes 8"), "{error}");
    Ok(())
}

#[test]
fn schedules_differ_by_seed_and_repeat() {
    let ptx = compile("u32", "data[1 + atomicAdd(data, 1)] = i;");
    let order = |seed| run(&ptx, Grid::new(4, 64), &[0u32; 257], seed).unwrap();
    assert_eq!(SEEDS.map(order).collect::<BTreeSet<_>>().len(), SEEDS.len());
    assert_eq!(order(7), order(7));
}

#[test]
fn lanes_of_one_warp_can_share_a_lock() {
    let body = "while (atomicCAS(data, 0, 1) != 0) {}
        __threadfence(); data[1] += 1; __threadfence(); atomicExch(data, 0);";
    assert_eq!(run(&compile("u32", body), Grid::new(2, 40), &[0u32; 2], 0).unwrap(), [0, 80]);
}
