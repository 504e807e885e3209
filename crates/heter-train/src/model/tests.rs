use super::*;
use crate::loss::{Loss, Objective};

const KINDS: [Kind; 3] = [Kind::Lr, Kind::Fm, Kind::Deepfm];
const SLOTS: usize = 3;
const L2: f32 = 0.05;

/// Ragged examples with weighted, repeated and absent slots and shared rows, the first with no feature at all.
struct Case {
    model: Model,
    offsets: Vec<usize>,
    slots: Vec<u32>,
    values: Vec<f32>,
    rows: Vec<u32>,
    labels: Vec<f32>,
    weights: Vec<f32>,
    objective: Objective,
    /// Linear weights, vectors and dense parameters.
    parameters: [Vec<f32>; 3],
}

impl Case {
    fn new(kind: Kind, dim: usize, examples: usize) -> Self {
        let (model, mut random) =
            (Model::new(kind, dim, SLOTS, Workers::default()), Random::new(&[3]));
        let mut offsets = vec![0];
        (0..examples).for_each(|at| offsets.push(offsets[at] + at * 5 % 7));
        let features = offsets[examples];
        let slots = (0..features).map(|_| random.below(SLOTS as u64) as u32).collect();
        let distinct = features / 3 + 1;
        let rows = (0..features).map(|_| random.below(distinct as u64) as u32).collect();
        let labels = (0..examples).map(|_| random.below(3) as f32 / 2.0).collect();
        let weights = (0..examples).map(|_| random.below(4) as f32 / 2.0).collect();
        let objective = Objective { loss: Loss::Log, unit: 1.0 };
        let mut draw = |len, bound| (0..len).map(|_| random.within(bound)).collect();
        let values = draw(features, 1.5);
        let parameters =
            [draw(distinct, 0.5), draw(distinct * model.dim(), 0.5), model.initial_dense(1)];
        Self { model, offsets, slots, values, rows, labels, weights, objective, parameters }
    }

    fn run(&mut self) -> (Vec<f32>, f64, [Vec<f32>; 3]) {
        let Self { offsets, slots, values, rows, parameters: [linear, vectors, dense], .. } = self;
        let inputs = Inputs { offsets, slots, values, rows, linear, vectors, dense };
        let (mut scores, mut grads) = (Vec::new(), Gradients::default());
        self.model.predict(inputs, &mut scores);
        let (objective, labels, weights) = (self.objective, &self.labels, &self.weights);
        let targets = Targets { objective, labels, weights, scale: 0.5, l2: L2 };
        let loss = self.model.differentiate(inputs, targets, &mut grads);
        (scores, loss, [grads.linear, grads.vectors, grads.dense].map(|grads| grads.to_vec()))
    }

    /// The score of `example` by the textbook's formulas, in f64.
    fn reference_score(&self, [linear, vectors, dense]: &[Vec<f64>; 3], example: usize) -> f64 {
        let (dim, end) = (self.model.dim(), self.offsets[example + 1]);
        let value = |at: usize| f64::from(self.values[at]);
        let row = |at: usize| self.rows[at] as usize;
        let element = |at: usize, lane: usize| vectors[row(at) * dim + lane] * value(at);
        let (mut score, mut units) = (dense[0], vec![0.0; SLOTS * dim]);
        for a in self.offsets[example]..end {
            score += linear[row(a)] * value(a);
            for lane in 0..dim {
                score += (a + 1..end).map(|b| element(a, lane) * element(b, lane)).sum::<f64>();
                units[self.slots[a] as usize * dim + lane] += element(a, lane);
            }
        }
        let mut rest = &dense[1..];
        for layer in self.model.tensors()[1..].chunks(2) {
            let weights = rest.split_off(..layer[0].len()).unwrap();
            let mut outputs = rest.split_off(..layer[1].len()).unwrap().to_vec();
            for (unit, row) in units.iter().zip(weights.chunks(outputs.len())) {
                outputs.iter_mut().zip(row).for_each(|(output, weight)| *output += unit * weight);
            }
            score += if rest.is_empty() { outputs[0] } else { 0.0 };
            units = outputs.iter().map(|output| output.max(0.0)).collect();
        }
        score
    }

    fn reference_loss(&self, parameters: &[Vec<f64>; 3]) -> f64 {
        let loss = |(example, &label): (usize, &f32)| {
            let score = self.reference_score(parameters, example);
            let (label, dim) = (f64::from(label), self.model.dim());
            let loss = match self.objective.loss {
                Loss::Log => score.exp().ln_1p() - score * label,
                Loss::Squared => (score - label / f64::from(self.objective.unit)).powi(2) / 2.0,
            };
            let rows = &self.rows[self.offsets[example]..self.offsets[example + 1]];
            let used = rows.iter().map(|&row| row as usize).flat_map(|row| {
                parameters[1][row * dim..][..dim].iter().chain([&parameters[0][row]])
            });
            let penalty = used.map(|x| f64::from(L2) * x * x / 2.0).sum::<f64>();
            f64::from(self.weights[example]) * (loss + penalty)
        };
        self.labels.iter().enumerate().map(loss).sum()
    }

    fn wide_parameters(&self) -> [Vec<f64>; 3] {
        self.parameters.each_ref().map(|group| group.iter().copied().map(f64::from).collect())
    }
}

#[test]
fn scores_follow_the_textbook() {
    for (kind, dim) in KINDS.into_iter().flat_map(|kind| [1, 5, 16, 46].map(|dim| (kind, dim))) {
        let mut case = Case::new(kind, dim, 300);
        let ((scores, loss, _), parameters) = (case.run(), case.wide_parameters());
        assert_eq!(scores.len(), 300);
        for (example, &score) in scores.iter().enumerate() {
            assert!((f64::from(score) - case.reference_score(&parameters, example)).abs() < 1e-5);
        }
        let cost = |at: usize| case.objective.cost(scores[at], case.labels[at]);
        let losses = (0..300).map(|at| f64::from(case.weights[at]) * cost(at));
        assert!((loss - losses.sum::<f64>()).abs() < 1e-9);
    }
}

#[test]
fn gradients_match_finite_differences() {
    for (kind, dim) in KINDS.into_iter().flat_map(|kind| [(kind, 5), (kind, 29)]) {
        // More than one block, with a short last one.
        let mut case = Case::new(kind, dim, 131);
        if dim == 5 {
            case.objective = Objective { loss: Loss::Squared, unit: 2.0 };
        }
        let ((.., grads), mut parameters) = (case.run(), case.wide_parameters());
        let dense = case.model.tensors().into_iter().scan(0, |end, tensor| {
            *end += tensor.len();
            Some((2, *end - tensor.len()..*end))
        });
        for (group, range) in [0, 1].map(|g| (g, 0..grads[g].len())).into_iter().chain(dense) {
            for at in range.clone().rev().step_by(range.len() / 8 + 1) {
                let losses = [1e-7, -1e-7].map(|nudge| {
                    parameters[group][at] = f64::from(case.parameters[group][at]) + nudge;
                    case.reference_loss(&parameters)
                });
                let (slope, grad) = (0.5 * (losses[0] - losses[1]) / 2e-7, grads[group][at]);
                let error = (slope - f64::from(grad)).abs();
                assert!(error < 1e-5, "{kind:?} dim {dim}, [{group}][{at}]: {grad} vs {slope}");
            }
        }
    }
}

#[test]
fn threads_and_earlier_batches_change_no_bit() {
    for kind in KINDS {
        let run = |threads, mut case: Case| {
            case.model.workers = Workers::new(threads).unwrap();
            (case.run(), case.model)
        };
        let (fresh, _) = run(1, Case::new(kind, 8, 300));
        let (_, used) = run(2, Case::new(kind, 8, 700));
        assert_eq!(run(3, Case { model: used, ..Case::new(kind, 8, 300) }).0, fresh);
    }
}

#[test]
fn a_batch_of_no_examples_has_zero_gradients() {
    for kind in KINDS {
        let mut case = Case::new(kind, 4, 0);
        let zeros = case.parameters.each_ref().map(|group| vec![0.0; group.len()]);
        assert_eq!(case.run(), (vec![], 0.0, zeros));
    }
}
