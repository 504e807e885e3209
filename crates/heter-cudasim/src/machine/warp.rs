//! Steps one warp. Its lanes part at branches and join again wherever they reach the same instruction.

use super::race::WarpClock;
use super::registers::Registers;
use super::{Block, Run, coordinate};
use crate::fault::{Fault, Result, fault};
use crate::memory::GARBAGE;
use crate::ptx::{Op, Special};

pub(super) type LaneFault = (usize, Fault);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    /// At a warp-wide instruction, for the rest of its mask.
    AwaitingLanes,
    AtBarrier,
}

/// The lanes that are at one instruction.
#[derive(Debug, Clone, Copy)]
pub(super) struct Path {
    pub(super) pc: usize,
    pub(super) lanes: u32,
    pub(super) state: State,
}

#[derive(Default)]
pub(super) struct Warp {
    pub(super) registers: Registers,
    pub(super) local: Vec<u8>,
    pub(super) clock: WarpClock,
    pub(super) first_thread: u32,
    /// The lanes that have not exited.
    pub(super) live: u32,
    /// By rising `pc`.
    pub(super) paths: Vec<Path>,
}

impl Warp {
    pub(super) fn start(&mut self, first_thread: u32, run: &Run<'_>) {
        let function = &run.launch.function;
        self.registers.reset(&function.entry, &function.constants);
        self.local.clear();
        self.local.resize(32 * function.entry.local_bytes, GARBAGE);
        (self.clock, self.first_thread) = (WarpClock::default(), first_thread);
        self.live = !u32::MAX.unbounded_shl(run.launch.threads_per_block() - first_thread);
        self.paths.clear();
        self.park(0, self.live, State::Ready);
    }

    pub(super) fn is_ready(&self) -> bool {
        self.paths.iter().any(|path| path.state == State::Ready)
    }

    /// Leaves `lanes` at `pc`. Lanes that waited there for others look again.
    fn park(&mut self, pc: usize, lanes: u32, state: State) {
        if lanes == 0 {
            return;
        }
        let joins = |path: &&mut Path| {
            path.pc == pc && (path.state == State::AtBarrier) == (state == State::AtBarrier)
        };
        if let Some(path) = self.paths.iter_mut().find(joins) {
            *path = Path { pc, lanes: path.lanes | lanes, state };
        } else {
            self.paths
                .insert(self.paths.partition_point(|path| path.pc < pc), Path { pc, lanes, state });
        }
    }

    /// Runs for `turns` memory accesses and backward branches, or until no lane can go on.
    ///
    /// The hindmost lanes go first, so that paths join. Now and then the foremost go instead: lanes
    /// may spin on a lock that another lane of their warp holds.
    pub(super) fn run(
        &mut self,
        mut turns: usize,
        block: &mut Block,
        run: &mut Run<'_>,
    ) -> Result<()> {
        let foremost = self.paths.len() > 1 && run.random.usize(..16) == 0;
        while turns > 0 {
            let (mut paths, ready) = (self.paths.iter(), |path: &Path| path.state == State::Ready);
            let Some(next) =
                (if foremost { paths.rposition(ready) } else { paths.position(ready) })
            else {
                break;
            };
            let mut path = self.paths.remove(next);
            self.follow(&mut path, &mut turns, block, run).map_err(|(lane, fault)| {
                run.locate(fault, block, self.first_thread + lane as u32, path.pc)
            })?;
        }
        Ok(())
    }

    /// Runs one path until it parts, meets another, waits or has had its turns.
    fn follow(
        &mut self,
        path: &mut Path,
        turns: &mut usize,
        block: &mut Block,
        run: &mut Run<'_>,
    ) -> Result<(), LaneFault> {
        let (code, lanes) = (&run.launch.function.entry.code[..], path.lanes);
        let meeting = self.paths.iter().map(|other| other.pc).find(|&pc| pc > path.pc);
        loop {
            let (pc, instruction) = (path.pc, &code[path.pc]);
            let active = lanes & self.registers.test(instruction.guard);
            let mut next = pc + 1;
            // The active lanes that go on to `next`, where the others have been parked elsewhere.
            let parted = match instruction.op {
                _ if active == 0 => None,
                Op::Branch(target) => {
                    *turns -= usize::from(target as usize <= pc);
                    if active == lanes && self.paths.is_empty() {
                        next = target as usize;
                        None
                    } else {
                        self.park(target as usize, active, State::Ready);
                        Some(0)
                    }
                }
                Op::Exit => {
                    self.exit(active);
                    Some(0)
                }
                Op::Barrier(_) => {
                    self.park(pc, active, State::AtBarrier);
                    Some(0)
                }
                Op::Exchange(masks, exchange) => {
                    let done = self.exchange(masks, exchange, active, block)?;
                    self.park(pc, active & !done, State::AwaitingLanes);
                    (done != active).then_some(done)
                }
                ref op => {
                    *turns -= usize::from(self.execute(op, active, block, run)?);
                    None
                }
            };
            if parted.is_some() || *turns == 0 || meeting == Some(next) {
                self.park(next, lanes & !active | parted.unwrap_or(active), State::Ready);
                return Ok(());
            }
            path.pc = next;
        }
    }

    fn exit(&mut self, lanes: u32) {
        self.live &= !lanes;
        for path in self.paths.iter_mut().filter(|path| path.state == State::AwaitingLanes) {
            path.state = State::Ready;
        }
    }

    /// Executes an instruction that never waits, and says whether it took a turn.
    #[inline(always)]
    fn execute(
        &mut self,
        op: &Op,
        lanes: u32,
        block: &mut Block,
        run: &mut Run<'_>,
    ) -> Result<bool, LaneFault> {
        let registers = &mut self.registers;
        match *op {
            Op::Compute(compute, ref regs) => compute(registers, regs, lanes),
            Op::Compare { compare, to, from: [a, b], logic, with } => {
                let (holds, with) =
                    (compare(registers.get(a), registers.get(b)), registers.test(with));
                registers.set_predicate(to[0], lanes, logic(holds, with));
                registers.set_predicate(to[1], lanes, logic(!holds, with));
            }
            Op::Logic { logic, to, from: [a, b] } => {
                registers.set_predicate(to, lanes, logic(registers.test(a), registers.test(b)));
            }
            Op::Select { to, from, first } => {
                let (first, from) = (registers.test(first), from.map(|reg| *registers.get(reg)));
                registers.set(to, lanes, |lane| from[usize::from(first >> lane & 1 == 0)][lane]);
            }
            Op::Special(to, special) => {
                let (launch, thread) = (run.launch, |lane| self.first_thread + lane as u32);
                let mut to_all = |value: u32| registers.set(to, lanes, |_| value.into());
                match special {
                    Special::Threads(axis) => to_all(launch.threads[axis]),
                    Special::Block(axis) => to_all(block.index[axis]),
                    Special::Blocks(axis) => to_all(launch.blocks[axis]),
                    Special::ActiveMask => to_all(lanes),
                    Special::Thread(0) if launch.threads[1..] == [1, 1] => {
                        registers.set(to, lanes, |lane| thread(lane).into());
                    }
                    Special::Thread(axis) => {
                        let place = |lane| coordinate(thread(lane), launch.threads)[axis];
                        registers.set(to, lanes, |lane| place(lane).into());
                    }
                    Special::OfLane(of) => registers.set(to, lanes, |lane| of(lane as u32).into()),
                }
            }
            Op::Load(ref access, ref to) => {
                return self.load(access, to, lanes, block, run).map(|()| true);
            }
            Op::Store(ref access, ref from) => {
                return self.store(access, from, lanes, block, run).map(|()| true);
            }
            Op::Atomic { ref access, update, to, from: [a, b] } => {
                return self.atomic(access, update, [to, a, b], lanes, block, run).map(|()| true);
            }
            Op::Fence => {
                block.time += 1;
                run.fences.insert(block.serial, block.time);
            }
            Op::Trap => {
                return Err((lanes.trailing_zeros() as usize, fault!(LaunchFailed, "trap")));
            }
            Op::Branch(_) | Op::Exit | Op::Barrier(_) | Op::Exchange(..) => {
                unreachable!("`follow` steers")
            }
        }
        Ok(false)
    }
}
