//! Loads, stores and atomics, with their checks.

use super::race::{Past, Shadow, Touch};
use super::registers::each;
use super::warp::{LaneFault, Warp};
use super::{Block, Run};
use crate::fault::{Code, Result};
use crate::memory::{Memory, Region, User, bounded};
use crate::ptx::{
    Access, LOCAL_WINDOW, Order, PARAM_WINDOW, Reg, SHARED_BITS, SHARED_WINDOW, Space, Type, Update,
};

/// Everything that a warp can address.
struct Spaces<'a> {
    memory: &'a mut Memory,
    user: User,
    params: &'a [u8],
    shared: &'a mut [Region],
    /// The local memory of each lane in turn.
    local: &'a mut [u8],
    past: Past<'a>,
    /// An access by lane 0.
    touch: Touch,
}

enum Place<'a> {
    Param(&'a [u8]),
    Local(&'a mut [u8]),
    Common(&'a mut [u8], &'a mut Shadow, usize, &'a Past<'a>),
}

impl Spaces<'_> {
    #[inline(always)]
    fn place(&mut self, access: &Access, base: u64, lane: usize) -> Result<Place<'_>> {
        let (address, len) =
            (base.wrapping_add(access.offset), access.element.bytes() * access.count);
        if address & (len as u64 - 1) != 0 {
            return Err(Code::MisalignedAddress
                .because(format!("{address:#x} is not aligned to {len} bytes")));
        }
        let (space, address) = match (access.space, address & !u64::from(u32::MAX)) {
            (Space::Generic, SHARED_WINDOW) | (Space::Shared, _) => {
                (Space::Shared, address as u32 as u64)
            }
            (Space::Generic, LOCAL_WINDOW) => (Space::Local, address - LOCAL_WINDOW),
            (Space::Generic, PARAM_WINDOW) => (Space::Param, address - PARAM_WINDOW),
            (space, _) => (space, address),
        };
        let (region, offset) = match space {
            Space::Param => {
                return Ok(Place::Param(
                    &self.params[bounded(address as usize, len, self.params.len())?],
                ));
            }
            Space::Local => {
                let size = self.local.len() / 32;
                return Ok(Place::Local(
                    &mut self.local[lane * size..][bounded(address as usize, len, size)?],
                ));
            }
            Space::Shared => {
                let variable =
                    self.shared.get_mut(((address >> SHARED_BITS) as usize).wrapping_sub(1));
                let wild = || Code::IllegalAddress.because("out of bounds: in no shared variable");
                (variable.ok_or_else(wild)?, (address % (1 << SHARED_BITS)) as usize)
            }
            Space::Global | Space::Generic => self.memory.region(address, self.user)?,
        };
        let (bytes, shadow) = region.at(offset, len)?;
        Ok(Place::Common(bytes, shadow, offset, &self.past))
    }

    #[inline(always)]
    fn touch(&self, access: &Access, lane: usize) -> Touch {
        Touch {
            thread: self.touch.thread + lane as u16,
            strong: access.order == Order::Strong,
            ..self.touch
        }
    }

    #[inline(always)]
    fn read(&mut self, access: &Access, base: u64, lane: usize) -> Result<&[u8]> {
        let touch = self.touch(access, lane);
        match self.place(access, base, lane)? {
            Place::Param(bytes) => Ok(bytes),
            Place::Local(bytes) => Ok(bytes),
            Place::Common(bytes, shadow, offset, past) => {
                shadow.read(offset, bytes.len(), touch, access.order, past).map(|()| &*bytes)
            }
        }
    }

    /// Lets `change` write the bytes. It says whether they are as they were.
    #[inline(always)]
    fn write(
        &mut self,
        access: &Access,
        base: u64,
        lane: usize,
        change: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<()> {
        let touch = self.touch(access, lane);
        match self.place(access, base, lane)? {
            Place::Param(_) => {
                Err(Code::IllegalAddress.because("a write to the kernel's parameters"))
            }
            Place::Local(bytes) => {
                change(bytes);
                Ok(())
            }
            Place::Common(bytes, shadow, offset, past) => {
                let same = change(bytes);
                shadow.write(offset, bytes.len(), touch, same, past)
            }
        }
    }
}

/// Element `i` of `bytes`, extended to 64 bits.
#[inline(always)]
fn get(bytes: &[u8], i: usize, element: Type) -> u64 {
    let value = match element.bytes() {
        1 => bytes[i].into(),
        2 => u16::from_le_bytes(bytes.as_chunks().0[i]).into(),
        4 => u32::from_le_bytes(bytes.as_chunks().0[i]).into(),
        _ => u64::from_le_bytes(bytes.as_chunks().0[i]),
    };
    match element {
        Type::Signed(bits) => ((value << (64 - bits)).cast_signed() >> (64 - bits)).cast_unsigned(),
        _ => value,
    }
}

/// Sets element `i` of `bytes`, and says whether it had that value already.
#[inline(always)]
fn put(bytes: &mut [u8], i: usize, element: Type, value: u64) -> bool {
    fn replace<const N: usize>(bytes: &mut [u8], i: usize, new: [u8; N]) -> bool {
        std::mem::replace(&mut bytes.as_chunks_mut().0[i], new) == new
    }
    match element.bytes() {
        1 => replace(bytes, i, [value as u8]),
        2 => replace(bytes, i, (value as u16).to_le_bytes()),
        4 => replace(bytes, i, (value as u32).to_le_bytes()),
        _ => replace(bytes, i, value.to_le_bytes()),
    }
}

/// Borrows the spaces of a warp, and leaves its registers free.
macro_rules! spaces {
    ($warp:expr, $block:expr, $run:expr) => {
        Spaces {
            memory: $run.memory,
            user: $run.user,
            params: &$run.launch.params,
            shared: &mut $block.shared,
            local: &mut $warp.local,
            past: Past {
                first_block: $run.first_block,
                barrier: $block.barrier,
                warp: &$warp.clock,
                fences: &$run.fences,
            },
            touch: Touch {
                block: $block.serial,
                time: $block.time,
                thread: $warp.first_thread as u16,
                bytes: 0,
                strong: false,
            },
        }
    };
}

impl Warp {
    pub(super) fn load(
        &mut self,
        access: &Access,
        to: &[Reg; 4],
        lanes: u32,
        block: &mut Block,
        run: &mut Run<'_>,
    ) -> Result<(), LaneFault> {
        let mut spaces = spaces!(self, block, run);
        let (to, first) = (&to[..access.count], lanes.trailing_zeros() as usize);
        let bases = self.registers.get(access.base);
        let base = bases[first];
        if access.space == Space::Param && each(lanes).all(|lane| bases[lane] == base) {
            let bytes = spaces.read(access, base, first).map_err(|fault| (first, fault))?;
            for (i, &reg) in to.iter().enumerate() {
                let value = get(bytes, i, access.element);
                self.registers.set(reg, lanes, |_| value);
            }
            return Ok(());
        }
        for lane in each(lanes) {
            let base = self.registers.get(access.base)[lane];
            let bytes = spaces.read(access, base, lane).map_err(|fault| (lane, fault))?;
            for (i, &reg) in to.iter().enumerate() {
                self.registers.get_mut(reg)[lane] = get(bytes, i, access.element);
            }
        }
        Ok(())
    }

    pub(super) fn store(
        &mut self,
        access: &Access,
        from: &[Reg; 4],
        lanes: u32,
        block: &mut Block,
        run: &mut Run<'_>,
    ) -> Result<(), LaneFault> {
        let (mut spaces, registers) = (spaces!(self, block, run), &self.registers);
        for lane in each(lanes) {
            let store = |bytes: &mut [u8]| {
                let values = from[..access.count].iter().map(|&reg| registers.get(reg)[lane]);
                values
                    .enumerate()
                    .fold(true, |same, (i, value)| put(bytes, i, access.element, value) & same)
            };
            spaces
                .write(access, registers.get(access.base)[lane], lane, store)
                .map_err(|fault| (lane, fault))?;
        }
        Ok(())
    }

    /// `regs` are the result and the two operands. The lanes take turns from a random one on.
    pub(super) fn atomic(
        &mut self,
        access: &Access,
        update: Update,
        regs: [Reg; 3],
        lanes: u32,
        block: &mut Block,
        run: &mut Run<'_>,
    ) -> Result<(), LaneFault> {
        let start = run.random.below(32);
        let mut spaces = spaces!(self, block, run);
        for lane in each(lanes.rotate_right(start as u32)).map(|turn| (turn + start) % 32) {
            let [base, a, b] =
                [access.base, regs[1], regs[2]].map(|reg| self.registers.get(reg)[lane]);
            let old = &mut self.registers.get_mut(regs[0])[lane];
            let change = |bytes: &mut [u8]| {
                *old = get(bytes, 0, access.element);
                put(bytes, 0, access.element, update(*old, a, b));
                false
            };
            spaces.write(access, base, lane, change).map_err(|fault| (lane, fault))?;
        }
        Ok(())
    }
}
