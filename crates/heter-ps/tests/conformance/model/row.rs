//! One row of the map, and its arithmetic.

use heter_ps::{Optimizer, field};
use heter_table::internal::Initializer;

use super::{Clock, Setup};
use crate::data::{T, bits};

/// Weights with their optimizer's state.
#[derive(Clone, Debug)]
pub(super) struct Trained {
    pub(super) weights: Vec<f32>,
    state: Vec<Vec<f32>>,
}

impl Trained {
    fn step(&mut self, optimizer: &Optimizer, grads: &[f32]) {
        optimizer.step(&mut self.weights, grads, &mut self.state).unwrap();
    }
}

#[derive(Clone, Debug)]
pub(super) struct Row {
    /// Only a CTR row can lack it.
    pub(super) vector: Option<Trained>,
    scalar: Trained,
    pub(super) show: f32,
    pub(super) click: f32,
    pub(super) delta_score: f32,
    slot: i32,
    /// The tick of its last use, and the step and day of its last push.
    pub(super) used: Clock,
    /// Its pushes, halved whenever all counts were, and what they were at its last push.
    pub(super) pushes: u32,
    last_pushes: u32,
}

fn scalar_rule(setup: &Setup) -> &Optimizer {
    setup.scalar_optimizer.as_ref().unwrap_or(&setup.optimizer)
}

fn new_vector(setup: &Setup, key: u64) -> Trained {
    let mut weights = vec![0.0; setup.dim];
    Initializer::new(setup.init, setup.seed, T).unwrap().fill(key, &mut weights);
    Trained { weights, state: setup.optimizer.initial_state(setup.dim) }
}

impl Row {
    pub(super) fn new(setup: &Setup, key: u64, now: Clock) -> Self {
        Self {
            vector: setup.ctr.is_none().then(|| new_vector(setup, key)),
            scalar: Trained { weights: vec![0.0], state: scalar_rule(setup).initial_state(1) },
            show: 0.0,
            click: 0.0,
            delta_score: 0.0,
            slot: -1,
            used: now,
            pushes: 0,
            last_pushes: 0,
        }
    }

    /// What a pull gives.
    pub(super) fn values(&self, setup: &Setup) -> Vec<f32> {
        let head = setup.ctr.iter().flat_map(|_| [self.show, self.click, self.scalar.weights[0]]);
        let vector = self.vector.as_ref().map_or(vec![0.0; setup.dim], |v| v.weights.clone());
        head.chain(vector).collect()
    }

    pub(super) fn assign(&mut self, setup: &Setup, key: u64, values: &[f32]) {
        let (head, vector) = values.split_at(values.len() - setup.dim);
        if let &[show, click, scalar] = head {
            (self.show, self.click, self.scalar.weights[0]) = (show, click, scalar);
            if vector.iter().all(|&weight| weight == 0.0) {
                return self.vector = None;
            }
        }
        self.vector.get_or_insert_with(|| new_vector(setup, key)).weights = vector.to_vec();
    }

    /// Counts one push, and if it `trains`, applies its summed gradient.
    pub(super) fn update(
        &mut self,
        setup: &Setup,
        key: u64,
        (sum, slot): &(Vec<f32>, Option<i32>),
        trains: bool,
    ) {
        self.pushes += 1;
        self.last_pushes = self.pushes;
        let Some(ctr) = setup.ctr else {
            if trains {
                self.vector.as_mut().unwrap().step(&setup.optimizer, &clipped(sum, setup.clip));
            }
            return;
        };
        let (show, click, grads) = (sum[0], sum[1], clipped(&sum[2..], setup.clip));
        self.slot = slot.unwrap_or(self.slot);
        (self.show, self.click) = (self.show + show, self.click + click);
        self.delta_score += ctr.score(show, click);
        let step = |trained: &mut Trained, rule: &Optimizer, grads: &[f32]| {
            let by_rule = ["paddle-adagrad", "paddle-std-adagrad"].contains(&rule.name());
            let divides = ctr.divide_by_show.unwrap_or(by_rule) && show > 0.0;
            let divisor = if divides { show } else { 1.0 };
            if trains {
                trained.step(rule, &grads.iter().map(|g| g / divisor).collect::<Vec<_>>());
            }
        };
        step(&mut self.scalar, scalar_rule(setup), &grads[..1]);
        if let Some(vector) = &mut self.vector {
            step(vector, &setup.optimizer, &grads[1..]);
        } else if ctr.score(self.show, self.click) >= ctr.vector_threshold {
            self.vector = Some(new_vector(setup, key));
        }
    }

    /// The words of a field, which is piece number `piece` if it is state. `None` stands for zeros.
    pub(super) fn words(&self, name: &str, piece: usize) -> Option<Vec<u32>> {
        let wide = |value: u64| vec![value as u32, (value >> 32) as u32];
        Some(match name {
            field::WEIGHTS => bits(&self.vector.as_ref()?.weights),
            field::SCALAR_WEIGHTS => bits(&self.scalar.weights),
            field::SHOW => bits(&[self.show]),
            field::CLICK => bits(&[self.click]),
            field::DELTA_SCORE => bits(&[self.delta_score]),
            field::SLOT => vec![self.slot as u32],
            field::HAS_VECTOR => vec![self.vector.is_some().into()],
            field::TICK => wide(self.used.tick),
            field::STEP => wide(self.used.step),
            field::DAY => vec![self.used.day],
            field::COUNT => vec![self.last_pushes],
            _ if name.starts_with(field::SCALAR) => bits(&self.scalar.state[piece]),
            _ => bits(&self.vector.as_ref()?.state[piece]),
        })
    }
}

fn clipped(grads: &[f32], norm: Option<f32>) -> Vec<f32> {
    let l = |lane: usize| grads.iter().skip(lane).step_by(8).fold(0.0f32, |sum, g| sum + g * g);
    let length = (((l(0) + l(4)) + (l(2) + l(6))) + ((l(1) + l(5)) + (l(3) + l(7)))).sqrt();
    let scale = norm.filter(|&norm| length > norm).map_or(1.0, |norm| norm / length);
    grads.iter().map(|g| g * scale).collect()
}
