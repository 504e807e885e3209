//! Device and pinned allocations.
//!
//! A device address is a tag, the allocation's number and an offset. So the host cannot follow it,
//! finding its allocation takes no search, and neither an overrun nor a stale address lands in
//! another allocation. A pinned address is the host's own.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;

use crate::fault::{Result, fault};
use crate::machine::Word;

const DEVICE_TAG: u64 = 1 << 62;
const OFFSET_BITS: u32 = 36;
/// New memory holds this byte, which makes a wild index and a huge float.
pub(crate) const GARBAGE: u8 = 0xcd;

pub(crate) fn is_on_device(address: u64) -> bool {
    address & DEVICE_TAG != 0
}

/// A run of bytes with the record of who touched them.
pub(crate) struct Region {
    start: NonNull<u8>,
    layout: Layout,
    len: usize,
    /// Made when a kernel first touches the region.
    shadow: Box<[Word]>,
}

// SAFETY: the region owns its bytes.
unsafe impl Send for Region {}

impl Region {
    pub(crate) fn new(len: usize) -> Result<Self> {
        let no_room = || fault!(OutOfMemory, "the host has no room for {len} bytes");
        let layout = Layout::from_size_align(len.max(1), 256).map_err(|_| no_room())?;
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(no_room)?;
        // SAFETY: the allocation holds `len` bytes.
        unsafe { start.write_bytes(GARBAGE, len) };
        Ok(Self { start, layout, len, shadow: Box::default() })
    }

    /// The bytes, and the record of each word, which is empty until a kernel touches the region.
    fn parts(&mut self) -> (&mut [u8], &mut [Word]) {
        // SAFETY: this is the allocation. A correct host program leaves alone the pinned bytes that
        // queued work uses, and the work touches no others.
        (unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }, &mut self.shadow)
    }

    /// The bytes and their record, for a kernel.
    pub(crate) fn shadowed(&mut self) -> (&mut [u8], &mut [Word]) {
        if self.shadow.is_empty() {
            // SAFETY: a `Word` is integers, so zeros are valid. Untouched pages cost nothing.
            self.shadow = unsafe { Box::new_zeroed_slice(self.len.div_ceil(4)).assume_init() };
        }
        self.parts()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: `new` allocated this with the same layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}

#[inline]
pub(crate) fn bounded(offset: usize, len: usize, size: usize) -> Result<Range<usize>> {
    match offset.checked_add(len) {
        Some(end) if end <= size => Ok(offset..end),
        _ => Err(fault!(IllegalAddress, "out of bounds: {len} bytes at offset {offset} of {size}")),
    }
}

/// The piece of queued work that touches memory.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Accessor {
    pub(crate) device: usize,
    /// A bit for each device whose memory it may touch.
    pub(crate) reach: u64,
}

struct Allocation {
    region: Region,
    /// `None` for pinned memory.
    device: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Memory {
    /// By number, which is never reused.
    allocations: Vec<Option<Box<Allocation>>>,
    pinned: BTreeMap<u64, usize>,
    used: BTreeMap<usize, usize>,
}

impl Memory {
    pub(crate) fn used(&self, device: usize) -> usize {
        self.used.get(&device).copied().unwrap_or(0)
    }

    /// Allocates on `device`, or pinned memory if there is none.
    pub(crate) fn alloc(&mut self, device: Option<usize>, len: usize) -> Result<u64> {
        if len >> (OFFSET_BITS - 1) != 0 {
            return Err(fault!(OutOfMemory, "{len} bytes are too many"));
        }
        let (region, number) = (Region::new(len)?, self.allocations.len());
        let address = if let Some(device) = device {
            *self.used.entry(device).or_default() += len;
            DEVICE_TAG | (number as u64) << OFFSET_BITS
        } else {
            self.pinned.insert(region.start.as_ptr() as u64, number);
            region.start.as_ptr() as u64
        };
        self.allocations.push(Some(Box::new(Allocation { region, device })));
        Ok(address)
    }

    /// A driver may wait for queued work here, and need not. So the bytes go at once.
    pub(crate) fn free(&mut self, address: u64) -> Result<()> {
        let invalid = || fault!(InvalidValue, "{address:#x} starts no live allocation");
        let Some((number, 0)) = self.locate(address) else { return Err(invalid()) };
        let gone = self.allocations.get_mut(number).and_then(Option::take).ok_or_else(invalid)?;
        match gone.device {
            Some(device) => *self.used.entry(device).or_default() -= gone.region.len,
            None => _ = self.pinned.remove(&address),
        }
        Ok(())
    }

    /// The device whose memory holds `address`.
    pub(crate) fn home_of(&self, address: u64) -> Option<usize> {
        let (number, offset) = self.locate(address)?;
        self.allocations.get(number)?.as_ref().filter(|found| offset < found.region.len)?.device
    }

    pub(crate) fn is_pinned(&self, address: u64) -> bool {
        address & DEVICE_TAG == 0
            && self.locate(address).is_some_and(|(number, offset)| {
                self.allocations[number].as_ref().is_some_and(|found| offset < found.region.len)
            })
    }

    #[inline]
    fn locate(&self, address: u64) -> Option<(usize, usize)> {
        if address & DEVICE_TAG != 0 {
            let number = (address ^ DEVICE_TAG) >> OFFSET_BITS;
            return Some((number as usize, (address % (1 << OFFSET_BITS)) as usize));
        }
        let (start, &number) = self.pinned.range(..=address).next_back()?;
        Some((number, (address - start) as usize))
    }

    /// The region that `address` points into, and the offset there.
    #[inline]
    pub(crate) fn region(&mut self, address: u64, user: Accessor) -> Result<(&mut Region, usize)> {
        let illegal = |why: &str| fault!(IllegalAddress, "{address:#x} {why}");
        let found = self.locate(address).and_then(|(number, offset)| {
            Some((self.allocations.get_mut(number)?.as_mut()?, offset))
        });
        let (allocation, offset) = found.ok_or_else(|| illegal("is in no live allocation"))?;
        let home = allocation.device.unwrap_or(user.device);
        if user.reach >> home & 1 == 0 {
            return Err(illegal("is on another device, without peer access"));
        }
        Ok((&mut allocation.region, offset))
    }

    pub(crate) fn bytes(&mut self, address: u64, len: usize, user: Accessor) -> Result<&mut [u8]> {
        let (region, offset) = self.region(address, user)?;
        let range = bounded(offset, len, region.len)?;
        Ok(&mut region.parts().0[range])
    }

    /// Forgets who touched what, so that blocks can be numbered afresh.
    pub(crate) fn clear_shadows(&mut self) {
        for allocation in self.allocations.iter_mut().flatten() {
            allocation.region.shadow = Box::default();
        }
    }
}
