//! A traced rule: the list of operations that one `update` performs.

/// An input of an operation.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Operand {
    Constant(f32),
    Hyper(usize),
    /// A piece of per-row state, as it was before the update.
    RowState(usize),
    Dim,
    /// The current element's weight, as it was before this loop.
    Weight,
    Grad,
    /// A piece of the current element's state, as it was before this loop.
    ElementState(usize),
    /// The result of the [`Let`] or [`Step::Sum`] with this number.
    Value(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    Add(Operand, Operand),
    Sub(Operand, Operand),
    Mul(Operand, Operand),
    Div(Operand, Operand),
    Neg(Operand),
    Sqrt(Operand),
    Abs(Operand),
    /// `if a < b { then } else { otherwise }`
    Select {
        a: Operand,
        b: Operand,
        then: Operand,
        otherwise: Operand,
    },
}

/// Defines [`Operand::Value`] number `value`.
#[derive(Debug)]
pub(crate) struct Let {
    pub(crate) value: usize,
    pub(crate) op: Op,
}

#[derive(Debug)]
pub(crate) enum Step {
    /// Runs once for the row.
    Let(Let),
    /// Runs `body` for each element, and defines `value` as the sum of `term`.
    Sum { value: usize, body: Vec<Let>, term: Operand },
    /// Runs `body` for each element, and stores its new weight and state.
    Each { body: Vec<Let>, weight: Operand, state: Vec<Operand> },
}

#[derive(Debug)]
pub(crate) struct Program {
    pub(crate) steps: Vec<Step>,
    /// The per-row state after the update.
    pub(crate) row_state: Vec<Operand>,
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::view::{LANES, add_lanes};
    use crate::{Num, Optimizer, RowView, Rule, Spec};

    /// Runs a program one operation at a time.
    struct Evaluator<'a> {
        hyper: &'a [f32],
        weights: &'a mut [f32],
        grads: &'a [f32],
        per_element: &'a mut [Vec<f32>],
        per_row: Vec<f32>,
        values: HashMap<usize, f32>,
    }

    impl Evaluator<'_> {
        fn get(&self, operand: Operand, element: Option<usize>) -> f32 {
            match operand {
                Operand::Constant(value) => value,
                Operand::Hyper(at) => self.hyper[at],
                Operand::RowState(at) => self.per_row[at],
                Operand::Dim => self.weights.len() as f32,
                Operand::Weight => self.weights[element.unwrap()],
                Operand::Grad => self.grads[element.unwrap()],
                Operand::ElementState(at) => self.per_element[at][element.unwrap()],
                Operand::Value(value) => self.values[&value],
            }
        }

        fn define(&mut self, &Let { value, op }: &Let, element: Option<usize>) {
            let get = |operand| self.get(operand, element);
            let result = match op {
                Op::Add(a, b) => get(a) + get(b),
                Op::Sub(a, b) => get(a) - get(b),
                Op::Mul(a, b) => get(a) * get(b),
                Op::Div(a, b) => get(a) / get(b),
                Op::Neg(a) => -get(a),
                Op::Sqrt(a) => get(a).sqrt(),
                Op::Abs(a) => get(a).abs(),
                Op::Select { a, b, then, otherwise } => {
                    get(if get(a) < get(b) { then } else { otherwise })
                }
            };
            self.values.insert(value, result);
        }

        fn run(&mut self, step: &Step) {
            let elements = 0..self.weights.len();
            match step {
                Step::Let(line) => self.define(line, None),
                Step::Sum { value, body, term } => {
                    let mut sums = [0.0; LANES];
                    for at in elements {
                        body.iter().for_each(|line| self.define(line, Some(at)));
                        sums[at % LANES] += self.get(*term, Some(at));
                    }
                    self.values.insert(*value, add_lanes(sums));
                }
                Step::Each { body, weight, state } => {
                    for at in elements {
                        body.iter().for_each(|line| self.define(line, Some(at)));
                        let new: Vec<f32> = state.iter().map(|&s| self.get(s, Some(at))).collect();
                        self.weights[at] = self.get(*weight, Some(at));
                        self.per_element.iter_mut().zip(new).for_each(|(piece, s)| piece[at] = s);
                    }
                }
            }
        }
    }

    fn evaluate(optimizer: &Optimizer, weights: &mut [f32], grads: &[f32], state: &mut [Vec<f32>]) {
        let program = optimizer.program().unwrap();
        let (per_element, per_row) = state.split_at_mut(optimizer.spec.per_element.len());
        let mut evaluator = Evaluator {
            hyper: &optimizer.spec.values,
            weights,
            grads,
            per_element,
            per_row: per_row.iter().map(|piece| piece[0]).collect(),
            values: HashMap::new(),
        };
        program.steps.iter().for_each(|step| evaluator.run(step));
        for (piece, &operand) in per_row.iter_mut().zip(&program.row_state) {
            piece[0] = evaluator.get(operand, None);
        }
    }

    /// Uses what no built-in rule does: loops that feed each other, swapped state, constant folds.
    struct Tangle;

    impl Rule for Tangle {
        fn spec(&self) -> Spec {
            let spec = Spec::new("tangle").hyperparameter("lr", 0.25, ..);
            spec.per_element("a", 1.0).per_element("b", "lr").per_row("p", 2.0).per_row("q", 3.0)
        }

        fn update<R: RowView>(&self, row: &mut R) {
            let ([lr], [p, q]) = (row.hyper(), row.state());
            row.set_state([q, p]);
            row.each(|w, g, [a, b]| (*w, *a, *b) = (*a, *b, *w - g.sign() * lr));
            let norm = row.sum(|w, _, [a, _]| w * w + a.abs()).sqrt();
            let third = (R::Num::from(-1.0).abs() / 3.0).min(0.5);
            row.each(|w, _, [_, _]| *w = -*w / norm + third);
            let [p, q] = row.state();
            row.set_state([p, q + row.mean(|w, _, [_, _]| w)]);
        }
    }

    #[test]
    fn every_traced_rule_gives_the_bits_of_the_cpu() {
        let built_in = Optimizer::BUILT_IN.iter().map(|name| Optimizer::by_name(name).unwrap());
        for mut optimizer in built_in.chain([Tangle.into()]) {
            // A default of zero would hide the operations that it multiplies.
            for (name, _) in optimizer.clone().hyperparameters().filter(|&(_, value)| value == 0.0)
            {
                optimizer.set(name, 0.03).unwrap();
            }
            for dim in [1, 4, 7, 8, 13, 33, 128] {
                let wave = |phase: f32| (0..dim).map(move |at| (at as f32 * 1.7 + phase).sin());
                let mut cpu = (wave(0.5).collect::<Vec<_>>(), optimizer.initial_state(dim));
                let mut traced = cpu.clone();
                for step in 0..5 {
                    let grads: Vec<f32> = wave(step as f32).collect();
                    optimizer.step(&mut cpu.0, &grads, &mut cpu.1).unwrap();
                    evaluate(&optimizer, &mut traced.0, &grads, &mut traced.1);
                }
                let bits = |(weights, state): (Vec<f32>, Vec<Vec<f32>>)| -> Vec<u32> {
                    weights.into_iter().chain(state.concat()).map(f32::to_bits).collect()
                };
                assert_eq!(bits(cpu), bits(traced), "{optimizer:?} at dim {dim}");
            }
        }
    }
}
