//! Loads, stores and atomics, with their checks.

use super::race::{Past, Record, Word, Words};
use super::registers::{Lanes, each, is_uniform};
use super::warp::{LaneFault, Warp};
use super::{Block, Run};
use crate::counts::Sectors;
use crate::fault::{Result, fault};
use crate::memory::{Accessor, Memory, Region, bounded};
use crate::ptx::{
    Access, LOCAL_WINDOW, Order, PARAM_WINDOW, Reg, SHARED_BITS, SHARED_WINDOW, Space, Type, Update,
};

/// Everything that a warp can address.
struct Spaces<'a> {
    memory: &'a mut Memory,
    user: Accessor,
    params: &'a mut [u8],
    shared: &'a mut [Region],
    /// The local memory of each lane in turn.
    local: &'a mut [u8],
}

/// The allocation or variable that one lane's address is in. The next lane's usually is too.
#[derive(Default)]
struct Window<'a> {
    start: u64,
    bytes: &'a mut [u8],
    /// Empty where no two threads can race.
    shadow: &'a mut [Word],
    /// Another lane can use the offsets below this one.
    reuse_below: u64,
    is_global: bool,
}

/// One instruction of one warp.
struct WarpAccess<'a> {
    spaces: Spaces<'a>,
    past: Past<'a>,
    access: &'a Access,
    bases: Lanes,
    /// An access by lane 0.
    touch: Record,
    sectors: Option<&'a mut Sectors>,
}

impl Spaces<'_> {
    /// The window that holds `len` bytes at `address`.
    fn window(
        &mut self,
        space: Space,
        address: u64,
        len: usize,
        lane: usize,
        writes: bool,
    ) -> Result<Window<'_>> {
        if !address.is_multiple_of(len as u64) {
            return Err(fault!(MisalignedAddress, "{address:#x} is not aligned to {len} bytes"));
        }
        let (space, within) = match (space, address & !u64::from(u32::MAX)) {
            (Space::Generic, SHARED_WINDOW) => (Space::Shared, address - SHARED_WINDOW),
            (Space::Generic, LOCAL_WINDOW) => (Space::Local, address - LOCAL_WINDOW),
            (Space::Generic, PARAM_WINDOW) => (Space::Param, address - PARAM_WINDOW),
            (space, _) => (space, address),
        };
        let ((bytes, shadow), offset): ((&mut [u8], &mut [Word]), _) = match space {
            Space::Param if writes => {
                return Err(fault!(IllegalAddress, "a write to the kernel's parameters"));
            }
            Space::Param => ((self.params, &mut []), within as usize),
            Space::Local => {
                let size = self.local.len() / 32;
                ((&mut self.local[lane * size..][..size], &mut []), within as usize)
            }
            Space::Shared => {
                let variable =
                    self.shared.get_mut(((within >> SHARED_BITS) as usize).wrapping_sub(1));
                let wild = || fault!(IllegalAddress, "out of bounds: in no shared variable");
                (variable.ok_or_else(wild)?.shadowed(), (within % (1 << SHARED_BITS)) as usize)
            }
            Space::Global | Space::Generic => {
                let (region, offset) = self.memory.region(address, self.user)?;
                (region.shadowed(), offset)
            }
        };
        bounded(offset, len, bytes.len())?;
        let reuse_below = if space == Space::Local { 0 } else { (bytes.len() - len + 1) as u64 };
        let is_global = matches!(space, Space::Global | Space::Generic);
        Ok(Window { start: address - offset as u64, bytes, shadow, reuse_below, is_global })
    }
}

impl WarpAccess<'_> {
    /// Gives `work` each lane with its `len` bytes and their shadow.
    #[inline(always)]
    fn each(
        &mut self,
        lanes: impl Iterator<Item = usize>,
        len: usize,
        writes: bool,
        mut work: impl FnMut(usize, &mut [u8], Words<'_>) -> Result<()>,
    ) -> Result<(), LaneFault> {
        let Self { spaces, past, access, bases, touch, sectors } = self;
        // A shared address has 32 bits, whatever lies above them in the register.
        let bits = if access.space == Space::Shared { u32::MAX.into() } else { u64::MAX };
        let mut window = Window::default();
        for lane in lanes {
            let address = bases[lane % 32].wrapping_add(access.offset) & bits;
            if address.wrapping_sub(window.start) >= window.reuse_below
                || address & (len as u64 - 1) != 0
            {
                window = spaces
                    .window(access.space, address, len, lane, writes)
                    .map_err(|fault| (lane, fault))?;
            }
            if let Some(sectors) = sectors.as_mut().filter(|_| window.is_global) {
                sectors.touch(address, writes);
            }
            let offset = (address - window.start) as usize;
            let words = Words::under(window.shadow, offset, len, touch.by_lane(lane), past);
            work(lane, &mut window.bytes[offset..][..len], words).map_err(|fault| (lane, fault))?;
        }
        Ok(())
    }
}

/// Element `i` of `bytes`, extended to 64 bits.
#[inline(always)]
fn get(bytes: &[u8], i: usize, size: usize, signed: bool) -> u64 {
    let value = match size {
        1 => bytes[i].into(),
        2 => u16::from_le_bytes(bytes.as_chunks().0[i]).into(),
        4 => u32::from_le_bytes(bytes.as_chunks().0[i]).into(),
        _ => u64::from_le_bytes(bytes.as_chunks().0[i]),
    };
    let spare = if signed { 64 - 8 * size } else { 0 };
    ((value << spare).cast_signed() >> spare).cast_unsigned()
}

/// Sets element `i` of `bytes`, and says whether it had that value already.
#[inline(always)]
fn put(bytes: &mut [u8], i: usize, size: usize, value: u64) -> bool {
    fn replace<const N: usize>(bytes: &mut [u8], i: usize, new: [u8; N]) -> bool {
        std::mem::replace(&mut bytes.as_chunks_mut().0[i], new) == new
    }
    match size {
        1 => replace(bytes, i, [value as u8]),
        2 => replace(bytes, i, (value as u16).to_le_bytes()),
        4 => replace(bytes, i, (value as u32).to_le_bytes()),
        _ => replace(bytes, i, value.to_le_bytes()),
    }
}

/// Borrows what an access of a warp needs, and leaves its registers free.
macro_rules! visit {
    ($warp:expr, $access:expr, $block:expr, $run:expr) => {
        WarpAccess {
            spaces: Spaces {
                memory: $run.memory,
                user: $run.user,
                params: &mut $run.params,
                shared: &mut $block.shared,
                local: &mut $warp.local,
            },
            past: Past::new($run.first_block, $block.barrier, &$warp.clock, &$run.fences),
            access: $access,
            bases: *$warp.registers.get($access.base),
            touch: Record::new($block.serial, $block.time, $warp.first_thread, $access.order),
            sectors: $run.sectors.as_deref_mut(),
        }
    };
}

/// Evaluates `$body` with an access's size of element and number of them, as constants for the usual ones.
macro_rules! shaped {
    ($access:expr, |$size:ident, $count:ident| $body:expr) => {
        shaped!($access, $size, $count, $body, (4, 1), (8, 1), (4, 4))
    };
    ($access:expr, $size:ident, $count:ident, $body:expr, $(($bytes:literal, $times:literal)),*) => {
        match ($access.element.bytes(), $access.count) {
            $(($bytes, $times) => {
                let ($size, $count) = ($bytes, $times);
                $body
            })*
            ($size, $count) => $body,
        }
    };
}

impl Warp {
    #[inline(never)]
    pub(super) fn load(
        &mut self,
        access: &Access,
        to: &[Reg; 4],
        lanes: u32,
        block: &mut Block,
        run: &mut Run<'_>,
    ) -> Result<(), LaneFault> {
        let (mut visit, registers) = (visit!(self, access, block, run), &mut self.registers);
        let (signed, read_only) =
            (matches!(access.element, Type::Signed(_)), access.order == Order::ReadOnly);
        let (first, last) = (lanes.trailing_zeros() as usize, lanes.ilog2() as usize);
        // A word remembers two readers, so two lanes stand for all that read one address.
        let uniform = visit.spaces.local.is_empty() && is_uniform(&visit.bases, lanes);
        let readers = if uniform { 1 << first | 1 << last } else { lanes };
        shaped!(access, |size, count| {
            visit.each(each(readers), size * count, false, |lane, bytes, words| {
                for (i, &reg) in to[..count].iter().enumerate() {
                    registers.get_mut(reg)[lane % 32] = get(bytes, i, size, signed);
                }
                words.read(read_only)
            })
        })?;
        for &reg in to[..access.count].iter().filter(|_| uniform) {
            let value = registers.get(reg)[first];
            registers.set(reg, lanes, |_| value);
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn store(
        &mut self,
        access: &Access,
        from: &[Reg; 4],
        lanes: u32,
        block: &mut Block,
        run: &mut Run<'_>,
    ) -> Result<(), LaneFault> {
        let (mut visit, from) =
            (visit!(self, access, block, run), from.map(|reg| self.registers.get(reg)));
        shaped!(access, |size, count| {
            visit.each(each(lanes), size * count, true, |lane, bytes, words| {
                let same =
                    (0..count).fold(true, |same, i| put(bytes, i, size, from[i][lane % 32]) & same);
                words.write(same)
            })
        })
    }

    /// `regs` are the result and the two operands. The lanes take turns from a random one on.
    #[inline(never)]
    pub(super) fn atomic(
        &mut self,
        access: &Access,
        update: Update,
        regs: [Reg; 3],
        lanes: u32,
        block: &mut Block,
        run: &mut Run<'_>,
    ) -> Result<(), LaneFault> {
        let (start, size) = (run.random.usize(..32), access.element.bytes());
        let (mut visit, registers) = (visit!(self, access, block, run), &mut self.registers);
        let turns = each(lanes.rotate_right(start as u32)).map(|turn| (turn + start) % 32);
        visit.each(turns, size, true, |lane, bytes, words| {
            let old = get(bytes, 0, size, false);
            let new = update(old, registers.get(regs[1])[lane], registers.get(regs[2])[lane]);
            put(bytes, 0, size, new);
            registers.get_mut(regs[0])[lane] = old;
            words.write(false)
        })
    }
}
