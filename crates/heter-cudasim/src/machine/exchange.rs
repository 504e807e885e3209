//! The instructions that the lanes of a warp execute together.

use super::Block;
use super::registers::{each, lanes_where};
use super::warp::{LaneFault, Warp};
use crate::fault::fault;
use crate::memory::GARBAGE;
use crate::ptx::{Exchange, Reg, Shuffle};

impl Warp {
    /// Executes `exchange` for each team, the live lanes of one mask, that is whole among the
    /// `arrived` lanes. Gives the lanes that it ran for.
    pub(super) fn exchange(
        &mut self,
        masks: Reg,
        exchange: Exchange,
        arrived: u32,
        block: &mut Block,
    ) -> Result<u32, LaneFault> {
        let masks = self.registers.get(masks).map(|mask| mask as u32);
        let (mut rest, mut done) = (arrived, 0);
        while rest != 0 {
            let mask = masks[rest.trailing_zeros() as usize];
            let team = rest & lanes_where(|lane| masks[lane] == mask);
            if let Some(lane) = each(team & !mask).next() {
                let fault = fault!(LaunchFailed, "the mask {mask:#010x} omits the lane itself");
                return Err((lane, fault));
            }
            rest &= !team;
            if team == mask & self.live {
                self.exchange_in(team, exchange, block);
                done |= team;
            }
        }
        Ok(done)
    }

    fn exchange_in(&mut self, team: u32, exchange: Exchange, block: &mut Block) {
        let registers = &mut self.registers;
        match exchange {
            Exchange::Sync => {
                block.time += 1;
                self.clock.meet(team, block.time);
            }
            Exchange::Shuffle { mode, to, in_range, from } => {
                let [values, picks, bounds] = from.map(|reg| registers.get(reg));
                let (mut result, mut valid) = ([0; 32], 0);
                for lane in each(team) {
                    let source =
                        source_lane(mode, lane, picks[lane] as usize, bounds[lane] as usize);
                    valid |= u32::from(source.is_some()) << lane;
                    let source = source.unwrap_or(lane);
                    // PTX leaves the value of a lane outside the team undefined.
                    result[lane] = if team >> source & 1 == 1 {
                        values[source]
                    } else {
                        u64::from_le_bytes([GARBAGE; 8])
                    };
                }
                registers.set(to, team, |lane| result[lane]);
                registers.set_predicate(in_range, team, valid);
            }
            Exchange::Ballot(to, vote) => {
                let yes = registers.test(vote) & team;
                registers.set(to, team, |_| yes.into());
            }
            Exchange::Vote(decide, to, vote) => {
                let outcome = decide(registers.test(vote) & team, team);
                registers.set_predicate(to, team, if outcome { team } else { 0 });
            }
            Exchange::MatchAny { to, from, bits } => {
                let values = registers.get(from).map(|value| value & bits);
                registers.set(to, team, |lane| {
                    (team & lanes_where(|other| values[other] == values[lane])).into()
                });
            }
            Exchange::Reduce(update, to, from) => {
                let values = each(team).map(|lane| registers.get(from)[lane]);
                let total = values.reduce(|total, value| update(total, value, 0)).unwrap_or(0);
                registers.set(to, team, |_| total);
            }
        }
    }
}

/// The lane that `lane` reads, if that is within its segment. `bounds` packs the mask of the
/// segment above the clamp, as `shfl.sync` defines.
fn source_lane(mode: Shuffle, lane: usize, pick: usize, bounds: usize) -> Option<usize> {
    let (pick, segment) = (pick % 32, (bounds >> 8) % 32);
    let limit = lane & segment | (bounds % 32) & !segment;
    let source = match mode {
        Shuffle::Up => return lane.checked_sub(pick).filter(|&source| source >= limit),
        Shuffle::Down => lane + pick,
        Shuffle::Butterfly => lane ^ pick,
        Shuffle::Index => lane & segment | pick & !segment,
    };
    (source <= limit).then_some(source)
}
