//! PTX text, decoded into instructions that act on a whole warp.

mod arithmetic;
mod decode;
mod lexer;
mod parser;
mod scope;

use std::sync::Arc;

pub(crate) use parser::parse;

use crate::machine::{Lanes, Registers};

/// Where the other state spaces appear among generic addresses.
pub(crate) const SHARED_WINDOW: u64 = 1 << 61;
pub(crate) const LOCAL_WINDOW: u64 = 1 << 60;
pub(crate) const PARAM_WINDOW: u64 = 1 << 59;
/// Shared variable `i` starts at `(i + 1) << SHARED_BITS`, so that each has its own bounds.
pub(crate) const SHARED_BITS: u32 = 20;

#[derive(Debug)]
pub(crate) struct Program {
    pub(crate) entries: Vec<Arc<Entry>>,
    /// The first contents of each global or constant variable.
    pub(crate) globals: Vec<Vec<u8>>,
}

/// A kernel.
#[derive(Debug, Default)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) code: Vec<Instruction>,
    pub(crate) constants: Vec<Constant>,
    pub(crate) registers: usize,
    pub(crate) predicates: usize,
    pub(crate) param_bytes: usize,
    pub(crate) local_bytes: usize,
    /// The size of each shared variable; `None` for the one that the launch sizes.
    pub(crate) shared: Vec<Option<usize>>,
    pub(crate) max_threads: Option<u32>,
    /// The whole module, for messages.
    pub(crate) source: Arc<str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Constant {
    Bits(u64),
    AddressOfGlobal(usize),
}

/// A register, or with [`Reg::CONSTANT`] set an entry of the kernel's constants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reg(pub(crate) u32);

impl Reg {
    pub(crate) const CONSTANT: u32 = 1 << 31;
    /// Takes results that nothing reads.
    pub(crate) const SINK: Self = Self(0);
}

/// A predicate register, a bit per lane, read through an exclusive or with `flip`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pred {
    pub(crate) index: u32,
    pub(crate) flip: u32,
}

impl Pred {
    pub(crate) const TRUE: Self = Self { index: 0, flip: 0 };
    pub(crate) const SINK: Self = Self { index: 1, flip: 0 };

    pub(crate) fn not(self) -> Self {
        Self { flip: !self.flip, ..self }
    }
}

#[derive(Debug)]
pub(crate) struct Instruction {
    pub(crate) guard: Pred,
    pub(crate) op: Op,
    pub(crate) line: u32,
}

/// Writes the first register from the others, in the given lanes.
pub(crate) type Compute = fn(&mut Registers, &[Reg; 5], u32);
pub(crate) type Compare = fn(&Lanes, &Lanes) -> u32;
pub(crate) type Logic = fn(u32, u32) -> u32;
/// The new value of a word from its old one and two operands.
pub(crate) type Update = fn(u64, u64, u64) -> u64;

#[derive(Debug)]
pub(crate) enum Op {
    Compute(Compute, [Reg; 5]),
    /// The second result takes the negated comparison.
    Compare {
        compare: Compare,
        to: [Pred; 2],
        from: [Reg; 2],
        logic: Logic,
        with: Pred,
    },
    Logic {
        logic: Logic,
        to: Pred,
        from: [Pred; 2],
    },
    Select {
        to: Reg,
        from: [Reg; 2],
        first: Pred,
    },
    Special(Reg, Special),
    Load(Access, [Reg; 4]),
    Store(Access, [Reg; 4]),
    Atomic {
        access: Access,
        update: Update,
        to: Reg,
        from: [Reg; 2],
    },
    Fence,
    Branch(u32),
    Barrier(Option<BarrierVote>),
    /// Waits for the lanes of the mask in the register, and then exchanges with them.
    Exchange(Reg, Exchange),
    Exit,
    Trap,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Special {
    Thread(usize),
    Threads(usize),
    Block(usize),
    Blocks(usize),
    OfLane(fn(u32) -> u32),
    ActiveMask,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Generic,
    Global,
    Shared,
    Local,
    Param,
}

/// How an access takes part in races.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Plain,
    /// Atomic or volatile: two of these never race.
    Strong,
    /// Through the read-only cache, which misses the kernel's own writes.
    ReadOnly,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Access {
    pub(crate) space: Space,
    pub(crate) order: Order,
    pub(crate) base: Reg,
    pub(crate) offset: u64,
    pub(crate) element: Type,
    pub(crate) count: usize,
}

/// What a barrier makes of the number of threads whose predicate holds.
#[derive(Debug, Clone, Copy)]
pub(crate) enum BarrierVote {
    Count(Reg, Pred),
    Any(Pred, Pred),
    All(Pred, Pred),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Exchange {
    Sync,
    Shuffle {
        mode: Shuffle,
        to: Reg,
        in_range: Pred,
        from: [Reg; 3],
    },
    Ballot(Reg, Pred),
    /// Decides from the lanes that vote yes and those that vote.
    Vote(fn(u32, u32) -> bool, Pred, Pred),
    MatchAny {
        to: Reg,
        from: Reg,
        bits: u64,
    },
    Reduce(Update, Reg, Reg),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    Unsigned(u8),
    Signed(u8),
    F32,
    F64,
    Pred,
}

impl Type {
    fn named(name: &str) -> Option<Self> {
        let bits = || name[1..].parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits));
        match name {
            "f32" => Some(Self::F32),
            "f64" => Some(Self::F64),
            "pred" => Some(Self::Pred),
            _ if name.starts_with(['u', 'b']) => bits().map(Self::Unsigned),
            _ if name.starts_with('s') => bits().map(Self::Signed),
            _ => None,
        }
    }

    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Unsigned(bits) | Self::Signed(bits) => usize::from(bits / 8),
            Self::F32 => 4,
            Self::F64 => 8,
            Self::Pred => 1,
        }
    }
}
