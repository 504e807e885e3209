use heter_device::{Device, Error, Grid, Nvrtc, Result};

const SCALE: &str = "
.version 8.0
.target sm_80
.address_size 64
.visible .entry scale(.param .f32 factor, .param .u64 values, .param .u32 count) {
    .reg .pred %p; .reg .b32 %r<4>; .reg .b64 %rd<3>; .reg .f32 %f<2>;
    mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x;
    mad.lo.s32 %r0, %r0, %r1, %r2;
    ld.param.u32 %r3, [count];
    setp.ge.u32 %p, %r0, %r3;
    @%p ret;
    ld.param.u64 %rd0, [values]; ld.param.f32 %f0, [factor];
    mul.wide.u32 %rd1, %r0, 4; add.s64 %rd2, %rd0, %rd1;
    ld.f32 %f1, [%rd2]; mul.rn.f32 %f1, %f1, %f0; st.f32 [%rd2], %f1;
    ret;
}";

#[test]
fn a_device_past_the_last_is_named() -> Result<()> {
    let count = Device::count()?;
    let error = Device::open(count).unwrap_err();
    let Error::NoSuchDevice { ordinal, count: seen, .. } = error else { panic!("{error}") };
    assert_eq!((ordinal, seen), (count, count));
    Ok(())
}

#[test]
fn copies_and_fills_reach_just_their_range() -> Result<()> {
    let device = Device::open(0)?;
    let (stream, buffer) = (device.stream()?, device.zeros::<u32>(8)?);
    stream.upload(buffer.slice(..2), &[1, 2])?;
    stream.copy(buffer.slice(2..4), buffer.slice(..2))?;
    stream.fill(buffer.slice(5..6), 9)?;
    stream.fill_bytes(buffer.slice(7..), 0xff)?;
    assert_eq!(stream.to_vec(&buffer)?, [1, 2, 1, 2, 0, 9, 0, u32::MAX]);
    assert_eq!(stream.to_vec(buffer.slice(..2).cast::<u64>())?, [2 << 32 | 1]);
    assert_eq!(stream.upload(&buffer, &[1]), Err(Error::LengthMismatch { from: 1, to: 8 }));
    Ok(())
}

#[test]
fn empty_buffers_take_every_call() -> Result<()> {
    let device = Device::open(0)?;
    let (stream, buffer, mut pinned) = (device.stream()?, device.zeros(0)?, device.pinned(0)?);
    stream.upload(&buffer, &[0u32; 0])?;
    stream.fill(&buffer, 1)?;
    stream.copy(&buffer, &buffer)?;
    stream.download_async(&mut pinned, 0, &buffer)?;
    assert!(pinned.host()?.is_empty() && stream.to_vec(&buffer)?.is_empty());
    Ok(())
}

#[test]
fn pinned_memory_waits_for_its_copies() -> Result<()> {
    let device = Device::open(0)?;
    let (stream, buffer, mut pinned) = (device.stream()?, device.alloc(4)?, device.pinned(4)?);
    pinned.host_mut()?.copy_from_slice(&[1u64, 2, 3, 4]);
    stream.upload_async(buffer.slice(..2), &pinned, 2)?;
    pinned.host_mut()?.fill(7);
    stream.upload(buffer.slice(2..), &pinned.host()?[..2])?;
    pinned.host_mut()?.fill(0);
    stream.download_async(&mut pinned, 0, &buffer)?;
    assert_eq!(pinned.host()?, [3, 4, 7, 7]);
    Ok(())
}

#[test]
fn an_event_orders_two_streams() -> Result<()> {
    let device = Device::open(0)?;
    let (first, second, buffer) = (device.stream()?, device.stream()?, device.zeros(1000)?);
    let (start, end) = (device.timed_event()?, device.timed_event()?);
    first.record(&start)?;
    first.fill(&buffer, 5u32)?;
    first.record(&end)?;
    second.wait(&end)?;
    assert_eq!(second.to_vec(&buffer)?, [5; 1000]);
    assert!(end.is_done()? && second.is_idle()?);
    end.elapsed_since(&start).map(drop)
}

#[test]
fn running_out_of_memory_leaves_the_device_usable() -> Result<()> {
    let device = Device::open(0)?;
    for len in [device.memory()?.total, usize::MAX / 16, usize::MAX] {
        assert!(matches!(device.alloc::<u64>(len), Err(Error::OutOfMemory { ordinal: 0, .. })));
    }
    device.set_memory_limit(100);
    let buffer = device.zeros::<u8>(60)?;
    let refused = device.alloc::<u8>(41).unwrap_err();
    assert!(
        matches!(refused, Error::OutOfMemory { ordinal: 0, bytes: 41, free: 40, .. }),
        "{refused}"
    );
    assert_eq!(device.stream()?.to_vec(&buffer)?, [0; 60]);
    drop(buffer);
    assert_eq!(device.allocated_bytes(), 0);
    Ok(())
}

#[test]
fn a_kernel_gets_its_arguments() -> Result<()> {
    let device = Device::open(0)?;
    let (stream, buffer) = (device.stream()?, device.alloc(100)?);
    let kernel = device.load(SCALE)?.kernel("scale")?;
    stream.fill(&buffer, 1.5f32)?;
    for count in [0, 99u32] {
        let grid = Grid::covering(count as usize, 32);
        // SAFETY: the arguments match, and the kernel stays below `count`.
        unsafe { stream.launch(&kernel, grid, &[&2f32, &buffer, &count]) }?;
    }
    assert_eq!(stream.to_vec(buffer.slice(97..))?, [3.0, 3.0, 1.5]);
    Ok(())
}

#[test]
fn bad_ptx_and_unknown_kernels_are_named() -> Result<()> {
    let device = Device::open(0)?;
    let error = device.load(&SCALE.replace("mul.rn", "frobnicate")).unwrap_err();
    assert!(
        matches!(&error, Error::InvalidPtx { log, .. } if log.contains("frobnicate")),
        "{error}"
    );
    let error = device.load(SCALE)?.kernel("other").unwrap_err();
    assert!(matches!(&error, Error::NoSuchKernel { name, .. } if name == "other"), "{error}");
    Ok(())
}

#[test]
fn nvrtc_compiles_a_kernel_that_runs() -> Result<()> {
    let (nvrtc, device) = (Nvrtc::load()?, Device::open(0)?);
    let source = r#"#include "id.cuh"
        extern "C" __global__ void iota(unsigned* out) { out[ID] = ID; }"#;
    let kernel = device
        .load(&nvrtc.compile("iota.cu", source, &[("id.cuh", "#define ID threadIdx.x")], &[])?)?
        .kernel("iota")?;
    let (stream, out) = (device.stream()?, device.alloc::<u32>(4)?);
    // SAFETY: the four threads write one element each.
    unsafe { stream.launch(&kernel, Grid::new(1, 4), &[&out]) }?;
    assert_eq!(stream.to_vec(&out)?, [0, 1, 2, 3]);
    let error = nvrtc.compile("bad.cu", "int x = y;", &[], &[]).unwrap_err();
    assert!(error.to_string().contains("bad.cu(1)"), "{error}");
    Ok(())
}

/// On the stand-in, devices 0 and 1 are peers and the others need staging.
#[test]
fn two_gpus_copy_both_ways_in_stream_order() -> Result<()> {
    let near = Device::open(0)?;
    let values: Vec<u32> = (0..(5 << 20) / 4).collect();
    let stream = near.stream()?;
    for ordinal in 1..Device::count()?.max(2) {
        let far = Device::open(ordinal)?.alloc(values.len())?;
        let (out, back) = (near.alloc(values.len())?, near.alloc(values.len())?);
        stream.upload(&out, &values)?;
        stream.copy(&far, &out)?;
        stream.fill(&out, 0)?;
        stream.copy(&back, &far)?;
        assert!(stream.to_vec(&back)? == values);
        assert!(matches!(stream.fill(&far, 0), Err(Error::WrongDevice { expected: 0, .. })));
    }
    Ok(())
}

#[test]
fn a_free_follows_the_work_that_uses_the_buffer() -> Result<()> {
    let device = Device::open(0)?;
    let (stream, kept) = (device.stream()?, device.zeros::<u32>(4)?);
    for (freed, value) in [(device.alloc(4)?, 1), (stream.alloc(4)?, 2)] {
        stream.fill(&freed, value)?;
        stream.copy(&kept, &freed)?;
        drop(freed);
        assert_eq!(stream.to_vec(&kept)?, [value; 4]);
    }
    Ok(())
}

#[test]
fn a_borrowed_stream_is_the_same_queue_and_stays_alive() -> Result<()> {
    let device = Device::open(0)?;
    let (stream, buffer) = (device.stream()?, device.zeros::<u32>(4)?);
    // SAFETY: the stream is of this device, and outlives the statement.
    unsafe { heter_device::Stream::from_raw(&device, stream.as_raw()) }.fill(&buffer, 3)?;
    assert_eq!(stream.to_vec(&buffer)?, [3; 4]);
    assert_eq!(device.home_of(buffer.address() + 4)?, Some(0));
    assert_eq!(device.home_of(&raw const stream as u64)?, None);
    Ok(())
}

#[test]
fn the_stand_in_sees_a_deferred_free_only_at_the_end() -> Result<()> {
    let device = Device::open(0)?;
    let address = heter_device::internal::deferring_frees(|| {
        let address = device.alloc::<u32>(4)?.address();
        assert_eq!(device.home_of(address)?, Some(0));
        Ok::<_, Error>(address)
    })?;
    assert_eq!(device.home_of(address)?, None);
    Ok(())
}
