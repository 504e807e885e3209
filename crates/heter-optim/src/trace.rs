//! Runs a rule on expressions in place of numbers, and records what it does.

use std::array::from_fn;
use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::num::sealed::Select;
use crate::program::{Let, Op, Operand, Program, Step};
use crate::rule::sealed::Backend;
use crate::{Num, RowView, Rule, Spec};

/// The operations of `rule.update`, or the first way in which it disagrees with `spec`.
pub(crate) fn trace(rule: &impl Rule, spec: &Spec) -> Result<Program, String> {
    let tape = RefCell::default();
    let row_state = (0..spec.per_row.len()).map(Operand::RowState).collect();
    let mut tracer = Tracer { tape: &tape, spec, row_state };
    rule.update(&mut tracer);
    let row_state = tracer.row_state;
    let Tape { steps, fault, .. } = tape.into_inner();
    fault.map_or(Ok(Program { steps, row_state }), Err)
}

/// Which loop over the elements an expression belongs to; `None` for the whole row.
type Scope = Option<usize>;

#[derive(Default)]
struct Tape {
    steps: Vec<Step>,
    /// The loop that is being traced, and its lines so far.
    scope: Scope,
    body: Vec<Let>,
    loops: usize,
    values: usize,
    fault: Option<String>,
}

impl Tape {
    fn fail(&mut self, reason: impl Into<String>) {
        self.fault.get_or_insert(reason.into());
    }

    fn operand(&mut self, expr: Expr<'_>) -> Operand {
        if expr.scope.is_some() && expr.scope != self.scope {
            self.fail("an element's value is used outside the closure that computed it");
        }
        expr.operand
    }

    fn new_value(&mut self) -> usize {
        self.values += 1;
        self.values - 1
    }
}

/// A number that records the operations on it. A constant needs no tape.
#[derive(Clone, Copy)]
struct Expr<'a> {
    tape: Option<&'a RefCell<Tape>>,
    operand: Operand,
    scope: Scope,
}

impl<'a> Expr<'a> {
    /// Records `op` of `inputs`. If they are all constants, `fold` gives the result at once.
    fn apply<const N: usize>(
        inputs: [Self; N],
        op: fn([Operand; N]) -> Op,
        fold: fn([f32; N]) -> f32,
    ) -> Self {
        let Some(cell) = inputs.iter().find_map(|input| input.tape) else {
            return Self::from(fold(inputs.map(|input| match input.operand {
                Operand::Constant(value) => value,
                _ => unreachable!("only a constant has no tape"),
            })));
        };
        let tape = &mut *cell.borrow_mut();
        let op = op(inputs.map(|input| tape.operand(input)));
        let value = tape.new_value();
        match tape.scope {
            Some(_) => tape.body.push(Let { value, op }),
            None => tape.steps.push(Step::Let(Let { value, op })),
        }
        Self { tape: Some(cell), operand: Operand::Value(value), scope: tape.scope }
    }
}

impl From<f32> for Expr<'_> {
    fn from(value: f32) -> Self {
        Self { tape: None, operand: Operand::Constant(value), scope: None }
    }
}

macro_rules! operators {
    ($($name:ident::$method:ident),*) => {$(
        impl<T: Into<Self>> $name<T> for Expr<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                Self::apply([self, other.into()], |[a, b]| Op::$name(a, b), |[a, b]| a.$method(b))
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        Self::apply([self], |[a]| Op::Neg(a), |[a]| -a)
    }
}

impl Select for Expr<'_> {
    fn select_less(a: Self, b: Self, then: Self, otherwise: Self) -> Self {
        Self::apply(
            [a, b, then, otherwise],
            |[a, b, then, otherwise]| Op::Select { a, b, then, otherwise },
            |[a, b, then, otherwise]| f32::select_less(a, b, then, otherwise),
        )
    }
}

impl Num for Expr<'_> {
    fn sqrt(self) -> Self {
        Self::apply([self], |[a]| Op::Sqrt(a), |[a]| a.sqrt())
    }

    fn abs(self) -> Self {
        Self::apply([self], |[a]| Op::Abs(a), |[a]| a.abs())
    }
}

struct Tracer<'a> {
    tape: &'a RefCell<Tape>,
    spec: &'a Spec,
    row_state: Vec<Operand>,
}

impl<'a> Tracer<'a> {
    fn expr(&self, operand: Operand, scope: Scope) -> Expr<'a> {
        Expr { tape: Some(self.tape), operand, scope }
    }

    fn check_count(&self, call: &str, found: usize, what: &str, declared: usize) {
        if found != declared {
            let reason = format!("`{call}` has {found} {what}, but the spec declares {declared}");
            self.tape.borrow_mut().fail(reason);
        }
    }

    /// Starts a loop over the elements, and gives one element's weight, gradient and state.
    fn open_loop<const N: usize>(&self, call: &str) -> (Expr<'a>, Expr<'a>, [Expr<'a>; N]) {
        self.check_count(call, N, "pieces of per-element state", self.spec.per_element.len());
        let tape = &mut *self.tape.borrow_mut();
        if tape.scope.is_some() {
            tape.fail("`sum` or `mean` is called inside a closure; call it before");
        }
        tape.loops += 1;
        tape.scope = Some(tape.loops);
        let input = |operand| self.expr(operand, tape.scope);
        let state = from_fn(|at| input(Operand::ElementState(at)));
        (input(Operand::Weight), input(Operand::Grad), state)
    }
}

impl Backend for Tracer<'_> {}

impl<'a> RowView for Tracer<'a> {
    type Num = Expr<'a>;

    fn hyper<const N: usize>(&self) -> [Expr<'a>; N] {
        self.check_count("hyper", N, "hyperparameters", self.spec.values.len());
        from_fn(|at| self.expr(Operand::Hyper(at), None))
    }

    fn state<const N: usize>(&self) -> [Expr<'a>; N] {
        self.check_count("state", N, "pieces of per-row state", self.spec.per_row.len());
        // After a wrong count the trace is discarded, so any operand will do.
        from_fn(|at| self.expr(self.row_state.get(at).copied().unwrap_or(Operand::Dim), None))
    }

    fn set_state<const N: usize>(&mut self, state: [Expr<'a>; N]) {
        self.check_count("set_state", N, "pieces of per-row state", self.spec.per_row.len());
        self.row_state = state.map(|value| self.tape.borrow_mut().operand(value)).to_vec();
    }

    fn dim(&self) -> Expr<'a> {
        self.expr(Operand::Dim, None)
    }

    fn each<const N: usize>(&mut self, step: impl Fn(&mut Expr<'a>, Expr<'a>, &mut [Expr<'a>; N])) {
        let (mut weight, grad, mut state) = self.open_loop("each");
        step(&mut weight, grad, &mut state);
        let tape = &mut *self.tape.borrow_mut();
        let weight = tape.operand(weight);
        let state = state.map(|value| tape.operand(value)).to_vec();
        tape.scope = None;
        tape.steps.push(Step::Each { body: std::mem::take(&mut tape.body), weight, state });
    }

    fn sum<const N: usize>(
        &self,
        term: impl Fn(Expr<'a>, Expr<'a>, [Expr<'a>; N]) -> Expr<'a>,
    ) -> Expr<'a> {
        let (weight, grad, state) = self.open_loop("sum");
        let term = term(weight, grad, state);
        let tape = &mut *self.tape.borrow_mut();
        let (term, value) = (tape.operand(term), tape.new_value());
        tape.scope = None;
        tape.steps.push(Step::Sum { value, body: std::mem::take(&mut tape.body), term });
        self.expr(Operand::Value(value), None)
    }
}
