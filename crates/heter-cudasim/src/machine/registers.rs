//! The registers of one warp, a value per lane.

use std::sync::Arc;

use crate::ptx::{Entry, Pred, Reg};

pub(crate) type Lanes = [u64; 32];

/// The lanes whose bit is set, in rising order.
pub(super) fn each(mut lanes: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = lanes.trailing_zeros() as usize;
        lanes &= lanes.wrapping_sub(1);
        (lane < 32).then_some(lane)
    })
}

#[inline(always)]
pub(crate) fn lanes_where(holds: impl Fn(usize) -> bool) -> u32 {
    let mut lanes = 0;
    for lane in 0..32 {
        lanes |= u32::from(holds(lane)) << lane;
    }
    lanes
}

/// Whether all of `lanes`, at least one, have the same value.
#[inline(always)]
pub(super) fn is_uniform(values: &Lanes, lanes: u32) -> bool {
    let first = values[lanes.trailing_zeros() as usize];
    first == values[lanes.ilog2() as usize]
        && lanes & lanes_where(|lane| values[lane] != first) == 0
}

#[derive(Default)]
pub(crate) struct Registers {
    values: Vec<Lanes>,
    predicates: Vec<u32>,
    constants: Arc<[Lanes]>,
}

impl Registers {
    /// Readies them for another kernel. As on a GPU, old values stay.
    pub(super) fn reset(&mut self, entry: &Entry, constants: &Arc<[Lanes]>) {
        self.values.resize(entry.registers.max(self.values.len()), [0; 32]);
        self.predicates.resize(entry.predicates, 0);
        self.predicates[Pred::TRUE.index as usize] = u32::MAX;
        self.constants = constants.clone();
    }

    #[inline(always)]
    pub(super) fn get(&self, reg: Reg) -> &Lanes {
        match reg.0 & Reg::CONSTANT {
            0 => &self.values[reg.0 as usize],
            _ => &self.constants[(reg.0 ^ Reg::CONSTANT) as usize],
        }
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, reg: Reg) -> &mut Lanes {
        &mut self.values[reg.0 as usize]
    }

    #[inline(always)]
    pub(super) fn set(&mut self, reg: Reg, lanes: u32, value: impl Fn(usize) -> u64) {
        let to = self.get_mut(reg);
        if lanes == u32::MAX {
            for (lane, to) in to.iter_mut().enumerate() {
                *to = value(lane);
            }
        } else {
            each(lanes).for_each(|lane| to[lane] = value(lane));
        }
    }

    #[inline(always)]
    pub(super) fn test(&self, pred: Pred) -> u32 {
        self.predicates[pred.index as usize] ^ pred.flip
    }

    #[inline(always)]
    pub(super) fn set_predicate(&mut self, pred: Pred, lanes: u32, value: u32) {
        let to = &mut self.predicates[pred.index as usize];
        *to = *to & !lanes | value & lanes;
    }

    /// Writes `regs[0]` from the `N` registers after it. A full warp takes a loop that vectorises.
    #[inline(always)]
    pub(crate) fn compute<const N: usize>(
        &mut self,
        regs: &[Reg; 5],
        lanes: u32,
        of: impl Fn([u64; N]) -> u64,
    ) {
        let from: [&Lanes; N] = std::array::from_fn(|i| self.get(regs[i + 1]));
        let of_lane = |lane: usize| of(std::array::from_fn(|i| from[i][lane]));
        if lanes == u32::MAX {
            *self.get_mut(regs[0]) = std::array::from_fn(of_lane);
        } else {
            let mut result = *self.get(regs[0]);
            each(lanes).for_each(|lane| result[lane] = of_lane(lane));
            *self.get_mut(regs[0]) = result;
        }
    }
}
