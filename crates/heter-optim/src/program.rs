//! A traced rule: its declarations, and the operations that one update performs.

mod op;
mod stored;

use std::collections::HashMap;

pub(crate) use self::op::{Constant, Id, Op};
use crate::Spec;

/// What a rule declares and computes, as data. It needs none of the rule's code.
///
/// [`Optimizer::program`](crate::Optimizer::program) gives one, and
/// [`Optimizer::from_program`](crate::Optimizer::from_program) runs it with the rule's own results.
/// It works with serde. Reading one checks it, and refuses over 2,048 operations, 32 sums,
/// 64 hyperparameters or 64 pieces of state.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    /// It has no values: they belong to an optimizer.
    pub(crate) spec: Spec,
    /// Each reads only those before it. None repeats, and all are needed.
    pub(crate) ops: Vec<Op>,
    pub(crate) levels: Vec<Level>,
    /// The new weight, then each new piece of per-element state, then each of per-row state.
    pub(crate) results: Vec<Id>,
}

/// How often a value can differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    /// From step to step.
    Step,
    /// From row to row.
    Row,
    /// From element to element.
    Element,
}

impl Program {
    /// Checks `ops` against `spec`, and keeps one of each that `results` need.
    pub(crate) fn new(spec: &Spec, ops: &[Op], results: &[Id]) -> Result<Self, String> {
        spec.check_declarations()?;
        check_references(spec, ops, results)?;
        let needed = needed_for(ops, results, |_| true);
        let spec = Spec { values: Vec::new(), ..spec.clone() };
        let mut program = Self { spec, ops: Vec::new(), levels: Vec::new(), results: Vec::new() };
        let (mut ids, mut known) = (vec![0; ops.len()], HashMap::new());
        for (at, op) in ops.iter().enumerate().filter(|&(at, _)| needed[at]) {
            let op = op.map(|input| ids[input]);
            ids[at] = *known.entry(op).or_insert_with(|| program.push(op));
        }
        program.results = results.iter().map(|&result| ids[result]).collect();
        let mut per_row = program.spec.per_row.iter().zip(program.row_results());
        match per_row.find(|&(_, &result)| program.levels[result] == Level::Element) {
            Some(((name, _), _)) => {
                Err(format!("the per-row state '{name}' gets an element's value"))
            }
            None => Ok(program),
        }
    }

    fn push(&mut self, op: Op) -> Id {
        self.levels.push(match op {
            Op::Weight | Op::Grad | Op::ElementState(_) => Level::Element,
            Op::RowState(_) | Op::Sum(_) => Level::Row,
            _ => op.inputs().map(|input| self.levels[input]).max().unwrap_or(Level::Step),
        });
        self.ops.push(op);
        self.ops.len() - 1
    }

    /// The rule's name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// The new weight, then each new piece of per-element state.
    pub(crate) fn element_results(&self) -> &[Id] {
        &self.results[..=self.spec.per_element.len()]
    }

    pub(crate) fn row_results(&self) -> &[Id] {
        &self.results[1 + self.spec.per_element.len()..]
    }

    /// The operations on one element that `results` need, in their order.
    pub(crate) fn element_ops(&self, results: &[Id]) -> impl Iterator<Item = Id> {
        let is_element = |id: Id| self.levels[id] == Level::Element;
        let needed = needed_for(&self.ops, results, is_element);
        (0..self.ops.len()).filter(move |&id| needed[id] && is_element(id))
    }
}

/// Which of `ops` lead to `results` through operations that it `follows`.
fn needed_for(ops: &[Op], results: &[Id], follows: impl Fn(Id) -> bool) -> Vec<bool> {
    let mut needed = vec![false; ops.len()];
    results.iter().for_each(|&result| needed[result] = true);
    for (id, op) in ops.iter().enumerate().rev() {
        if needed[id] && follows(id) {
            op.inputs().for_each(|input| needed[input] = true);
        }
    }
    needed
}

fn check_references(spec: &Spec, ops: &[Op], results: &[Id]) -> Result<(), String> {
    for (id, op) in ops.iter().enumerate() {
        let is_valid = match *op {
            Op::Hyper(at) => at < spec.hyperparameters.len(),
            Op::ElementState(at) => at < spec.per_element.len(),
            Op::RowState(at) => at < spec.per_row.len(),
            _ => op.inputs().all(|input| input < id),
        };
        if !is_valid {
            return Err(format!("operation {id}, {op:?}, reads what is not declared or computed"));
        }
    }
    let expected = 1 + spec.per_element.len() + spec.per_row.len();
    if results.len() != expected || results.iter().any(|&result| result >= ops.len()) {
        return Err(format!("it must have {expected} results, each one of its operations"));
    }
    Ok(())
}
