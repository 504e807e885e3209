//! Runs a launch: a few blocks at a time in a seeded order, their warps interleaved at random.

mod access;
mod exchange;
mod race;
mod registers;
mod warp;

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use race::Record;
pub(crate) use race::Word;
pub(crate) use registers::{Lanes, Registers, lanes_where};
use warp::{State, Warp};

use crate::counts::Sectors;
use crate::fault::{Fault, Result, fault};
use crate::memory::{Accessor, Memory, Region};
use crate::ptx::{BarrierVote, Constant, Entry, Op};

const RESIDENT_BLOCKS: usize = 3;
const MAX_TURNS_PER_SLICE: usize = 32;
const MAX_THREADS: u32 = 1024;
const MAX_SHARED_BYTES: usize = 48 << 10;
/// A GPU takes more, but a grid this large would run for hours here.
const MAX_BLOCKS: u64 = 1 << 24;

/// A kernel of a loaded module.
pub(crate) struct Function {
    pub(crate) entry: Arc<Entry>,
    constants: Arc<[Lanes]>,
}

impl Function {
    /// `globals` holds the address of each of the module's variables.
    pub(crate) fn new(entry: Arc<Entry>, globals: &[u64]) -> Self {
        let constants = entry.constants.iter().map(|constant| match *constant {
            Constant::Bits(bits) => [bits; 32],
            Constant::AddressOfGlobal(i) => [globals[i]; 32],
        });
        Self { constants: constants.collect(), entry }
    }
}

pub(crate) struct Launch {
    pub(crate) function: Arc<Function>,
    pub(crate) blocks: [u32; 3],
    pub(crate) threads: [u32; 3],
    pub(crate) shared_bytes: usize,
    pub(crate) params: Vec<u8>,
}

impl Launch {
    /// Refuses what a driver refuses before it queues a launch.
    pub(crate) fn check(&self) -> Result<()> {
        let Self { blocks, threads, .. } = self;
        let (entry, given) = (&self.function.entry, self.params.len());
        let volume = |sides: &[u32; 3]| {
            sides.iter().fold(1u64, |all, &side| all.saturating_mul(side.into()))
        };
        let max_threads = entry.max_threads.unwrap_or(MAX_THREADS).min(MAX_THREADS);
        let shared = self.shared_bytes + entry.shared.iter().flatten().sum::<usize>();
        let problem =
            if !(1..=MAX_BLOCKS).contains(&volume(blocks)) || blocks[1].max(blocks[2]) > 65_535 {
                format!("a grid of {blocks:?} blocks")
            } else if !(1..=max_threads.into()).contains(&volume(threads)) {
                format!("blocks of {threads:?} threads, where {max_threads} is the most")
            } else if shared > MAX_SHARED_BYTES {
                format!("{shared} bytes of shared memory")
            } else if given != entry.param_bytes {
                format!("{given} bytes of arguments, where it takes {}", entry.param_bytes)
            } else {
                return Ok(());
            };
        Err(fault!(InvalidValue, "`{}` cannot run with {problem}", entry.name))
    }

    fn threads_per_block(&self) -> u32 {
        self.threads.iter().product()
    }
}

fn coordinate(index: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [index % x, index / x % y, index / x / y]
}

/// What lasts from one launch to the next.
#[derive(Default)]
pub(crate) struct Machine {
    blocks_started: u32,
    idle_warps: Vec<Warp>,
}

/// A launch in progress.
struct Run<'a> {
    launch: &'a Launch,
    params: Vec<u8>,
    memory: &'a mut Memory,
    user: Accessor,
    random: Rng,
    first_block: u32,
    fences: HashMap<u32, u32>,
    sectors: Option<&'a mut Sectors>,
}

/// What the warps of a block share.
struct Block {
    index: [u32; 3],
    serial: u32,
    shared: Vec<Region>,
    time: u32,
    barrier: u32,
}

impl Machine {
    pub(crate) fn run(
        &mut self,
        launch: &Launch,
        memory: &mut Memory,
        user: Accessor,
        random: Rng,
        max_slices: u64,
        sectors: Option<&mut Sectors>,
    ) -> Result<()> {
        if self.blocks_started > Record::MAX_BLOCK - MAX_BLOCKS as u32 {
            memory.clear_shadows();
            self.blocks_started = 0;
        }
        let (first_block, params) = (self.blocks_started + 1, launch.params.clone());
        let mut run = Run {
            launch,
            params,
            memory,
            user,
            random,
            first_block,
            fences: HashMap::new(),
            sectors,
        };
        let mut waiting: Vec<u32> = (0..launch.blocks.iter().product()).collect();
        run.random.shuffle(&mut waiting);
        let (mut resident, name) = (Vec::new(), &launch.function.entry.name);
        for _ in 0..max_slices {
            while resident.len() < RESIDENT_BLOCKS
                && let Some(index) = waiting.pop()
            {
                resident.push(self.start_block(index, &run)?);
            }
            if resident.is_empty() {
                return Ok(());
            }
            let chosen = run.random.usize(..resident.len());
            let (block, warps) = &mut resident[chosen];
            // Half of the clock's range is far more than one slice can add.
            if block.time > Record::MAX_TIME / 2 {
                return Err(fault!(LaunchTimeout, "`{name}` has passed {} barriers", block.time));
            }
            let start = run.random.usize(..warps.len());
            if let Some(ready) = (start..warps.len()).chain(0..start).find(|&i| warps[i].is_ready())
            {
                warps[ready].run(1 + run.random.usize(..MAX_TURNS_PER_SLICE), block, &mut run)?;
            } else if !run.pass_barrier(block, warps)? {
                self.idle_warps.append(&mut resident.swap_remove(chosen).1);
            }
        }
        Err(fault!(LaunchTimeout, "`{name}` does not end within HETER_SIM_MAX_SLICES={max_slices}"))
    }

    fn start_block(&mut self, index: u32, run: &Run<'_>) -> Result<(Block, Vec<Warp>)> {
        let launch = run.launch;
        let sizes =
            launch.function.entry.shared.iter().map(|size| size.unwrap_or(launch.shared_bytes));
        let shared = sizes.map(Region::new).collect::<Result<_>>()?;
        self.blocks_started += 1;
        let index = coordinate(index, launch.blocks);
        let warps = (0..launch.threads_per_block()).step_by(32).map(|first_thread| {
            let mut warp = self.idle_warps.pop().unwrap_or_default();
            warp.start(first_thread, run);
            warp
        });
        let warps = warps.collect();
        Ok((Block { index, serial: self.blocks_started, shared, time: 0, barrier: 0 }, warps))
    }
}

impl Run<'_> {
    /// Lets a block in which nothing can run past its barrier. Gives `false` if the block has ended.
    fn pass_barrier(&self, block: &mut Block, warps: &mut [Warp]) -> Result<bool> {
        let paths =
            || warps.iter().flat_map(|warp| warp.paths.iter().map(move |path| (warp, path)));
        let Some(pc) = paths().next().map(|(_, path)| path.pc) else { return Ok(false) };
        let stuck = paths().find(|(_, path)| path.state == State::AwaitingLanes);
        if let Some((warp, path)) = stuck.or_else(|| paths().find(|(_, path)| path.pc != pc)) {
            let fault = match stuck {
                Some(_) => fault!(LaunchFailed, "divergence: lanes of its mask never come"),
                None => fault!(LaunchFailed, "divergence: other threads wait at another barrier"),
            };
            let thread = warp.first_thread + path.lanes.trailing_zeros();
            return Err(self.locate(fault, block, thread, path.pc));
        }
        if let Op::Barrier(Some(tally)) = self.launch.function.entry.code[pc].op {
            count_votes(tally, warps);
        }
        for path in warps.iter_mut().flat_map(|warp| &mut warp.paths) {
            (path.pc, path.state) = (pc + 1, State::Ready);
        }
        block.time += 1;
        block.barrier = block.time;
        Ok(true)
    }

    /// Adds the kernel, the thread and the instruction to a fault.
    #[cold]
    fn locate(&self, fault: Fault, block: &Block, thread: u32, pc: usize) -> Fault {
        let entry = &self.launch.function.entry;
        let line = entry.code[pc].line as usize;
        let text = entry.source.lines().nth(line - 1).unwrap_or("");
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let (name, index) = (&entry.name, block.index);
        let place = format!("`{name}`, block {index:?}, thread {thread}, PTX line {line} `{text}`");
        Fault { message: format!("{place}: {}", fault.message), ..fault }
    }
}

fn count_votes(tally: BarrierVote, warps: &mut [Warp]) {
    let (BarrierVote::Count(_, vote) | BarrierVote::Any(_, vote) | BarrierVote::All(_, vote)) =
        tally;
    let count = |vote| {
        warps.iter().map(|warp| (warp.registers.test(vote) & warp.live).count_ones()).sum::<u32>()
    };
    let (yes, no) = (count(vote), count(vote.not()));
    for Warp { registers, live, .. } in warps {
        let where_true = |holds: bool| if holds { *live } else { 0 };
        match tally {
            BarrierVote::Count(to, _) => registers.set(to, *live, |_| yes.into()),
            BarrierVote::Any(to, _) => registers.set_predicate(to, *live, where_true(yes > 0)),
            BarrierVote::All(to, _) => registers.set_predicate(to, *live, where_true(no == 0)),
        }
    }
}
