//! Turns a program into instructions on slots.

use crate::program::{Constant, Id, Level, Op, Program};

/// Where a block's values of one operation lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot {
    pub(super) level: Level,
    /// Among the slots of its level.
    pub(super) number: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Gives each element or row the value that a slot of a lower level has for it.
    Spread,
    Sum,
    Neg,
    Sqrt,
    Abs,
    Add,
    Sub,
    Mul,
    Div,
    IfLess,
    IfAtMost,
    IfEqual,
    // These save a trip through memory. Each product is still rounded by itself.
    /// `a * b + c`
    ProductPlus,
    /// `c - a * b`
    MinusProduct,
    /// `a * b + c * d`
    Products,
    /// `a / (sqrt(b) + c)`
    OverRootPlus,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub(super) action: Action,
    pub(super) to: Slot,
    /// As many as the action takes. But for `Spread` and `Sum`, each has the level of `to` or is
    /// the same for the whole step.
    pub(super) from: [Slot; 4],
}

/// A value that is known before any row is read.
#[derive(Clone, Copy)]
pub(super) enum Uniform {
    Constant(Constant),
    Hyper(usize),
    Dim,
}

impl Uniform {
    pub(super) fn value(self, hyper: &[f32], dim: usize) -> f32 {
        match self {
            Self::Constant(constant) => constant.value(),
            Self::Hyper(at) => hyper[at],
            Self::Dim => dim as f32,
        }
    }
}

pub(super) struct Code {
    /// The number of slots of each level.
    pub(super) slots: [usize; 3],
    pub(super) uniforms: Vec<(Slot, Uniform)>,
    /// What runs once for all blocks, and what runs for each.
    pub(super) prologue: Vec<Instruction>,
    pub(super) body: Vec<Instruction>,
    pub(super) element_instructions: usize,
    pub(super) grad: Slot,
    /// The old values and the new ones, in the order of [`Program::results`]. No instruction
    /// overwrites the old, so that an overflow can be undone.
    pub(super) inputs: Vec<Slot>,
    pub(super) results: Vec<Slot>,
}

impl Code {
    pub(super) fn new(program: &Program) -> Self {
        let mut values =
            Values { levels: program.levels.clone(), steps: Vec::new(), spread: Vec::new() };
        let (pieces, rows) = (program.spec.per_element.len(), program.spec.per_row.len());
        let reads = [Op::Weight].into_iter().chain((0..pieces).map(Op::ElementState));
        let reads = reads.map(|op| (op, Level::Element));
        let reads = reads.chain((0..rows).map(|at| (Op::RowState(at), Level::Row)));
        let mut input = |(op, level)| {
            program.ops.iter().position(|&own| own == op).unwrap_or_else(|| values.add(level))
        };
        let (grad, inputs) = (input((Op::Grad, Level::Element)), Vec::from_iter(reads.map(input)));
        for (id, action, from) in fused(program) {
            let level = if action == Action::Sum { Level::Element } else { program.levels[id] };
            let is_uniform =
                |from: Id| action != Action::Sum && program.levels[from] == Level::Step;
            let from =
                from.iter().map(|&id| if is_uniform(id) { id } else { values.at(level, id) });
            let from = from.collect();
            values.steps.push((id, action, from));
        }
        let results = program.results.iter().zip(&inputs);
        let results =
            Vec::from_iter(results.map(|(&new, &old)| values.at(values.levels[old], new)));

        let (slots, counts) = values.allocate(&[&inputs[..], &results, &[grad]].concat());
        let instruction = |(id, action, from): &Step| Instruction {
            action: *action,
            to: slots[*id],
            from: std::array::from_fn(|at| slots[from[at.min(from.len() - 1)]]),
        };
        let (prologue, body): (Vec<_>, Vec<_>) =
            values.steps.iter().map(instruction).partition(|one| one.to.level == Level::Step);
        let uniform = |(&op, &slot)| match op {
            Op::Constant(constant) => Some((slot, Uniform::Constant(constant))),
            Op::Hyper(at) => Some((slot, Uniform::Hyper(at))),
            Op::Dim => Some((slot, Uniform::Dim)),
            _ => None,
        };
        Self {
            slots: counts,
            uniforms: program.ops.iter().zip(&slots).filter_map(uniform).collect(),
            element_instructions: body.iter().filter(|one| one.to.level == Level::Element).count(),
            prologue,
            body,
            grad: slots[grad],
            inputs: inputs.iter().map(|&id| slots[id]).collect(),
            results: results.iter().map(|&id| slots[id]).collect(),
        }
    }
}

/// A value, the action that computes it, and the values that this reads.
type Step = (Id, Action, Vec<Id>);

/// The steps of `program`. An operation whose one reader can do its work too has none.
fn fused(program: &Program) -> Vec<Step> {
    let Program { ops, levels, results, .. } = program;
    let mut readers = vec![0; ops.len()];
    ops.iter()
        .flat_map(|op| op.inputs())
        .chain(results.iter().copied())
        .for_each(|id| readers[id] += 1);
    let (mut steps, mut is_read) = (Vec::new(), vec![false; ops.len()]);
    results.iter().for_each(|&id| is_read[id] = true);
    for (id, &op) in ops.iter().enumerate().rev() {
        let own =
            |input: Id| (readers[input] == 1 && levels[input] == levels[id]).then(|| ops[input]);
        let Some((action, from)) = action(op, own).filter(|_| is_read[id]) else { continue };
        from.iter().for_each(|&id| is_read[id] = true);
        steps.push((id, action, from));
    }
    steps.reverse();
    steps
}

/// How to compute `op`, unless it is an input. `own` gives the operations that only it reads.
fn action(op: Op, own: impl Fn(Id) -> Option<Op>) -> Option<(Action, Vec<Id>)> {
    let plain = |action| (action, op.inputs().collect());
    Some(match op {
        Op::Add([x, y]) => match (own(x), own(y)) {
            (Some(Op::Mul([a, b])), Some(Op::Mul([c, d]))) => (Action::Products, vec![a, b, c, d]),
            (Some(Op::Mul([a, b])), _) => (Action::ProductPlus, vec![a, b, y]),
            (_, Some(Op::Mul([a, b]))) => (Action::ProductPlus, vec![a, b, x]),
            _ => plain(Action::Add),
        },
        Op::Sub([c, y]) => match own(y) {
            Some(Op::Mul([a, b])) => (Action::MinusProduct, vec![a, b, c]),
            _ => plain(Action::Sub),
        },
        Op::Div([a, y]) => match own(y) {
            Some(Op::Add([root, c])) if let Some(Op::Sqrt(b)) = own(root) => {
                (Action::OverRootPlus, vec![a, b, c])
            }
            _ => plain(Action::Div),
        },
        Op::Mul(_) => plain(Action::Mul),
        Op::Neg(_) => plain(Action::Neg),
        Op::Sqrt(_) => plain(Action::Sqrt),
        Op::Abs(_) => plain(Action::Abs),
        Op::Sum(_) => plain(Action::Sum),
        Op::IfLess(_) => plain(Action::IfLess),
        Op::IfAtMost(_) => plain(Action::IfAtMost),
        Op::IfEqual(_) => plain(Action::IfEqual),
        Op::Constant(_) | Op::Hyper(_) | Op::Dim => return None,
        Op::Weight | Op::Grad | Op::ElementState(_) | Op::RowState(_) => return None,
    })
}

/// The program's values, then those that only the interpreter needs.
struct Values {
    levels: Vec<Level>,
    steps: Vec<Step>,
    /// Each value that has a copy at a higher level, and that copy.
    spread: Vec<(Id, Id)>,
}

impl Values {
    fn add(&mut self, level: Level) -> Id {
        self.levels.push(level);
        self.levels.len() - 1
    }

    /// `id`, or a copy of it if it is below `level`.
    fn at(&mut self, level: Level, id: Id) -> Id {
        if self.levels[id] == level {
            return id;
        }
        let known = self.spread.iter().find(|&&(of, copy)| of == id && self.levels[copy] == level);
        known.map(|&(_, copy)| copy).unwrap_or_else(|| {
            let copy = self.add(level);
            self.steps.push((copy, Action::Spread, vec![id]));
            self.spread.push((id, copy));
            copy
        })
    }

    /// The slot of each value, and the number of slots of each level. After its last reader a slot is
    /// used again, unless its value is `kept` or serves all blocks.
    fn allocate(&self, kept: &[Id]) -> (Vec<Slot>, [usize; 3]) {
        let (mut last_reader, mut is_computed) =
            (vec![None; self.levels.len()], vec![false; self.levels.len()]);
        for (at, (id, _, from)) in self.steps.iter().enumerate() {
            from.iter().for_each(|&id| last_reader[id] = Some(at));
            is_computed[*id] = true;
        }
        kept.iter().for_each(|&id| last_reader[id] = None);
        let (mut counts, mut free) = ([0; 3], [const { Vec::new() }; 3]);
        let mut take = |level: Level, free: Option<usize>| {
            let count = &mut counts[level as usize];
            Slot { level, number: free.unwrap_or_else(|| std::mem::replace(count, *count + 1)) }
        };
        // Values that were fused away need no slot, and share the first.
        let first =
            |id: Id| match !is_computed[id] && (last_reader[id].is_some() || kept.contains(&id)) {
                true => take(self.levels[id], None),
                false => Slot { level: self.levels[id], number: 0 },
            };
        let mut slots = Vec::from_iter((0..self.levels.len()).map(first));
        for (at, (id, _, from)) in self.steps.iter().enumerate() {
            for &read in from.iter().filter(|&&read| self.levels[read] != Level::Step) {
                if last_reader[read].take_if(|last| *last == at).is_some() {
                    free[self.levels[read] as usize].push(slots[read].number);
                }
            }
            slots[*id] = take(self.levels[*id], free[self.levels[*id] as usize].pop());
        }
        (slots, counts)
    }
}
