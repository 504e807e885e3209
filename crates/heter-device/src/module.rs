//! PTX modules, their kernels, and launches.

use std::sync::Arc;

use bytemuck::Pod;

use crate::driver::{Handle, Object};
use crate::{Device, DeviceBuffer, DeviceSlice, Error, Result, Stream};

const MAX_ARGUMENT_BYTES: usize = 4096;

/// PTX that the driver has compiled for one device.
#[derive(Debug, Clone)]
pub struct Module(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    device: Device,
    handle: Handle,
}

/// An entry point. It keeps its module loaded.
#[derive(Debug, Clone)]
pub struct Kernel {
    module: Module,
    handle: Handle,
    name: Arc<str>,
}

/// The shape of a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Grid {
    pub(crate) blocks: [u32; 2],
    pub(crate) threads: u32,
    pub(crate) shared_bytes: u32,
}

/// An argument of a kernel: any plain value, or a buffer or view, which passes its address.
pub trait Arg: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        /// The argument's bytes and their alignment.
        fn layout(&self) -> (&[u8], usize);
    }
}

impl<T: sealed::Sealed> Arg for T {}

impl<T: Pod> sealed::Sealed for T {
    fn layout(&self) -> (&[u8], usize) {
        (bytemuck::bytes_of(self), align_of::<T>())
    }
}

impl<T> sealed::Sealed for DeviceBuffer<T> {
    fn layout(&self) -> (&[u8], usize) {
        self.address.layout()
    }
}

impl<T> sealed::Sealed for DeviceSlice<'_, T> {
    fn layout(&self) -> (&[u8], usize) {
        self.address.layout()
    }
}

impl Grid {
    /// `blocks` blocks of `threads` threads each. A launch of no blocks does nothing.
    pub fn new(blocks: u32, threads: u32) -> Self {
        Self { blocks: [blocks, 1], threads, shared_bytes: 0 }
    }

    /// Enough blocks of `threads` threads to give each of `items` a thread.
    pub fn covering(items: usize, threads: u32) -> Self {
        let blocks = items.div_ceil(threads.max(1) as usize);
        // The driver refuses `u32::MAX` blocks, so too many items are an error at the launch.
        Self::new(blocks.try_into().unwrap_or(u32::MAX), threads)
    }

    /// Repeats the blocks `count` times along `blockIdx.y`.
    pub fn y(self, count: u32) -> Self {
        Self { blocks: [self.blocks[0], count], ..self }
    }

    /// Gives each block `bytes` of dynamic shared memory.
    pub fn shared_bytes(self, bytes: u32) -> Self {
        Self { shared_bytes: bytes, ..self }
    }
}

impl Device {
    /// Compiles `ptx` for this device.
    pub fn load(&self, ptx: &str) -> Result<Module> {
        let handle = self.context.load_module(ptx)?;
        Ok(Module(Arc::new(Loaded { device: self.clone(), handle })))
    }
}

impl Module {
    /// The entry point called `name`.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let handle = self.0.device.context.function(self.0.handle, name)?;
        Ok(Kernel { module: self.clone(), handle, name: name.into() })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: every kernel holds the module, so none is left.
        unsafe { self.device.context.destroy(Object::Module(self.handle)) };
    }
}

impl Stream {
    /// Queues `kernel`.
    ///
    /// # Safety
    /// `args` match its parameters in order, size and alignment. It touches only memory that stays
    /// allocated until it is done, and until then the host leaves alone the pinned part of that.
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: &[&dyn Arg]) -> Result<()> {
        let (mut packed, mut end) = ([0; MAX_ARGUMENT_BYTES], 0usize);
        for arg in args {
            let (bytes, align) = arg.layout();
            let start = end.next_multiple_of(align);
            end = start + bytes.len();
            let too_large = || Error::ArgumentsTooLarge { name: kernel.name.to_string() };
            packed.get_mut(start..end).ok_or_else(too_large)?.copy_from_slice(bytes);
        }
        // SAFETY: the caller vouches for the kernel and its arguments.
        unsafe { launch_packed(self, kernel, grid, &packed[..end]) }
    }
}

/// Queues `kernel` with its arguments already laid out as in a C struct, without padding at the end.
///
/// # Safety
/// As for [`Stream::launch`].
pub unsafe fn launch_packed(
    stream: &Stream,
    kernel: &Kernel,
    grid: Grid,
    args: &[u8],
) -> Result<()> {
    stream.owns("the kernel", &kernel.module.0.device)?;
    if grid.blocks.contains(&0) {
        return Ok(());
    }
    crate::Tally::count(|tally| &mut tally.launches);
    // SAFETY: the caller vouches for the kernel and its arguments.
    unsafe { stream.device().context.launch(stream.raw.handle, kernel.handle, grid, args) }
}
