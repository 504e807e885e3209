//! The stand-in seen from outside: kernels compiled by NVRTC and launched through heter-device.
//! `cargo xtask sim-test -p heter-cudasim` runs them.

#![cfg(feature = "cuda")]

mod cuda_modules;
mod nvrtc_instructions;
mod planted;

use std::sync::LazyLock;

use bytemuck::Pod;
use heter_device::{Device, Grid, Nvrtc, Result, Stream};

/// The PTX of a kernel `k(T* data)` with the given body.
fn compile(element: &str, body: &str) -> String {
    static NVRTC: LazyLock<Nvrtc> = LazyLock::new(|| Nvrtc::load().unwrap());
    let source = format!(
        "typedef unsigned u32; typedef unsigned long long u64; typedef long long i64;
        extern \"C\" __global__ void k({element}* data) {{
            const u32 t = threadIdx.x, i = blockIdx.x * blockDim.x + t, ALL = ~0u;
            {body}
        }}"
    );
    NVRTC.compile("k.cu", &source, &[], &["--gpu-architecture=compute_80", "--fmad=false"]).unwrap()
}

/// A stream whose next launch runs under the `seed`th schedule, which follows from its position.
fn stream(seed: usize) -> Result<Stream> {
    let stream = Device::open(0)?.stream()?;
    (0..seed).try_for_each(|_| stream.mark().map(drop))?;
    Ok(stream)
}

/// What the kernel makes of `data`.
fn run<T: Pod>(ptx: &str, grid: Grid, data: &[T], seed: usize) -> Result<Vec<T>> {
    let stream = stream(seed)?;
    let (kernel, buffer) =
        (stream.device().load(ptx)?.kernel("k")?, stream.device().alloc(data.len())?);
    stream.upload(&buffer, data)?;
    // SAFETY: the argument matches, and the stand-in stops a kernel that leaves the buffer.
    unsafe { stream.launch(&kernel, grid, &[&buffer]) }?;
    stream.to_vec(&buffer)
}
