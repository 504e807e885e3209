//! Runs a rule on expressions in place of numbers, and records what it does.

use std::array::from_fn;
use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::num::sealed::Select;
use crate::program::{Constant, Id, Op, Program};
use crate::rule::sealed::Backend;
use crate::{Num, RowView, Rule, Spec};

/// The operations of `rule.update`, or the first way in which it disagrees with `spec`.
pub(crate) fn trace(rule: &impl Rule, spec: &Spec) -> Result<Program, String> {
    spec.check_declarations()?;
    let mut tape = Tape::default();
    let (weight, grad) = (tape.push(Op::Weight), tape.push(Op::Grad));
    let elements = (0..spec.per_element.len()).map(|at| tape.push(Op::ElementState(at))).collect();
    let row_state = (0..spec.per_row.len()).map(|at| tape.push(Op::RowState(at))).collect();
    let tape = RefCell::new(tape);
    let mut tracer = Tracer { tape: &tape, spec, weight, grad, elements, row_state };
    rule.update(&mut tracer);
    let results = [vec![tracer.weight], tracer.elements, tracer.row_state].concat();
    let Tape { ops, fault, .. } = tape.into_inner();
    fault.map_or_else(|| Program::new(spec, &ops, &results), Err)
}

/// Which loop over the elements an expression belongs to; `None` for the whole row.
type Scope = Option<usize>;

#[derive(Default)]
struct Tape {
    ops: Vec<Op>,
    /// The loop that is being traced.
    scope: Scope,
    loops: usize,
    fault: Option<String>,
}

impl Tape {
    fn fail(&mut self, reason: impl Into<String>) {
        self.fault.get_or_insert(reason.into());
    }

    fn push(&mut self, op: Op) -> Id {
        self.ops.push(op);
        self.ops.len() - 1
    }

    fn id(&mut self, expr: Expr<'_>) -> Id {
        match expr {
            Expr::Constant(value) => self.push(Op::Constant(Constant::new(value))),
            Expr::Traced { id, scope, .. } => {
                if scope.is_some() && scope != self.scope {
                    self.fail("an element's value is used outside the closure that computed it");
                }
                id
            }
        }
    }
}

/// A number that records the operations on it.
#[derive(Clone, Copy)]
enum Expr<'a> {
    Constant(f32),
    Traced { tape: &'a RefCell<Tape>, id: Id, scope: Scope },
}

impl Expr<'_> {
    /// Records `op` of `inputs`. If they are all constants, `fold` gives the result at once.
    fn apply<const N: usize>(
        inputs: [Self; N],
        op: fn([Id; N]) -> Op,
        fold: fn([f32; N]) -> f32,
    ) -> Self {
        let mut constants = [0.0; N];
        for (constant, input) in constants.iter_mut().zip(inputs) {
            match input {
                Self::Constant(value) => *constant = value,
                Self::Traced { tape: cell, .. } => {
                    let tape = &mut *cell.borrow_mut();
                    let op = op(inputs.map(|input| tape.id(input)));
                    return Self::Traced { tape: cell, id: tape.push(op), scope: tape.scope };
                }
            }
        }
        Self::Constant(fold(constants))
    }
}

impl From<f32> for Expr<'_> {
    fn from(value: f32) -> Self {
        Self::Constant(value)
    }
}

macro_rules! operators {
    ($($name:ident::$method:ident),*) => {$(
        impl<T: Into<Self>> $name<T> for Expr<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                Self::apply([self, other.into()], Op::$name, |[a, b]| a.$method(b))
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
        Self::apply([a, b, then, otherwise], Op::IfLess, |[a, b, then, otherwise]| {
            f32::select_less(a, b, then, otherwise)
        })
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

/// The row, with its weights and state as the rule has left them so far.
struct Tracer<'a> {
    tape: &'a RefCell<Tape>,
    spec: &'a Spec,
    weight: Id,
    grad: Id,
    elements: Vec<Id>,
    row_state: Vec<Id>,
}

impl<'a> Tracer<'a> {
    fn record(&self, op: Op) -> Expr<'a> {
        Expr::Traced { tape: self.tape, id: self.tape.borrow_mut().push(op), scope: None }
    }

    /// After a wrong count the trace is discarded, so any values will do.
    fn pieces<const N: usize>(&self, ids: &[Id], scope: Scope) -> [Expr<'a>; N] {
        from_fn(|at| Expr::Traced { tape: self.tape, id: ids.get(at).copied().unwrap_or(0), scope })
    }

    fn check_count(&self, call: &str, found: usize, what: &str, declared: usize) {
        if found != declared {
            let reason = format!("`{call}` has {found} {what}, but the spec declares {declared}");
            self.tape.borrow_mut().fail(reason);
        }
    }

    /// Starts a loop over the elements, and gives one element's weight, gradient and state.
    fn open_loop<const N: usize>(&self, call: &str) -> ([Expr<'a>; 2], [Expr<'a>; N]) {
        self.check_count(call, N, "pieces of per-element state", self.spec.per_element.len());
        let tape = &mut *self.tape.borrow_mut();
        if tape.scope.is_some() {
            tape.fail("`sum` or `mean` is called inside a closure; call it before");
        }
        tape.loops += 1;
        tape.scope = Some(tape.loops);
        (
            self.pieces(&[self.weight, self.grad], tape.scope),
            self.pieces(&self.elements, tape.scope),
        )
    }
}

impl Backend for Tracer<'_> {}

impl<'a> RowView for Tracer<'a> {
    type Num = Expr<'a>;

    fn hyper<const N: usize>(&self) -> [Expr<'a>; N] {
        self.check_count("hyper", N, "hyperparameters", self.spec.values.len());
        from_fn(|at| self.record(Op::Hyper(at)))
    }

    fn state<const N: usize>(&self) -> [Expr<'a>; N] {
        self.check_count("state", N, "pieces of per-row state", self.spec.per_row.len());
        self.pieces(&self.row_state, None)
    }

    fn set_state<const N: usize>(&mut self, state: [Expr<'a>; N]) {
        self.check_count("set_state", N, "pieces of per-row state", self.spec.per_row.len());
        self.row_state = state.map(|value| self.tape.borrow_mut().id(value)).to_vec();
    }

    fn dim(&self) -> Expr<'a> {
        self.record(Op::Dim)
    }

    fn each<const N: usize>(&mut self, step: impl Fn(&mut Expr<'a>, Expr<'a>, &mut [Expr<'a>; N])) {
        let ([mut weight, grad], mut state) = self.open_loop("each");
        step(&mut weight, grad, &mut state);
        let tape = &mut *self.tape.borrow_mut();
        self.weight = tape.id(weight);
        self.elements = state.map(|value| tape.id(value)).to_vec();
        tape.scope = None;
    }

    fn sum<const N: usize>(
        &self,
        term: impl Fn(Expr<'a>, Expr<'a>, [Expr<'a>; N]) -> Expr<'a>,
    ) -> Expr<'a> {
        let ([weight, grad], state) = self.open_loop("sum");
        let term = term(weight, grad, state);
        let term = self.tape.borrow_mut().id(term);
        self.tape.borrow_mut().scope = None;
        self.record(Op::Sum(term))
    }
}
