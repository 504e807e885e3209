//! A model joined to its tables: what to pull for a batch, and what to push back.

use heter_dense::{Dense, Unit};
use heter_ps::{Builder, Eviction, Expiry, HeterPs, Init, Limit, Optimizer};
use heter_ps::{Pull, Push, TableConfig};
use heter_table::internal::{Floats, Workers};

use crate::card::Card;
use crate::error::{Error, Result};
use crate::feed::StepBatch;
use crate::hardware::Hardware;
use crate::model::{Gradients, Inputs, Model, Targets};
use crate::profile::Profile;
use crate::scales::scaled;
use crate::settings::{BATCH, is_adagrad};

/// The table of each feature's weight.
pub(crate) const LINEAR: &str = "linear";
/// The table of each feature's vector, which LR lacks.
const VECTORS: &str = "vectors";

/// The dense parameters are small enough to be one unit.
pub(crate) const DENSE: Unit = Unit(0);

/// An index for this many keys takes 2 MiB, and spares the first steps its growth.
const FIRST_ROWS: usize = 100_000;

/// No model of any use has a score this far from its first bias.
const WILD_SCORE: f32 = 1e4;

pub(crate) struct Network {
    pub(crate) card: Card,
    model: Model,
    operands: Operands,
    grads: Gradients,
}

/// What a batch reads from each table, and its values as the model sees them.
#[derive(Default)]
struct Operands {
    linear: Floats,
    vectors: Floats,
    row_scales: Vec<f32>,
    values: Vec<f32>,
}

impl Operands {
    /// Room in each table for the rows of `batch`.
    fn open(&mut self, batch: &StepBatch, dim: usize) -> [&mut [f32]; 2] {
        [self.linear.open(batch.keys.len()), self.vectors.open(batch.keys.len() * dim)]
    }

    fn inputs<'a>(&'a mut self, card: &Card, batch: &'a StepBatch, dense: &'a [f32]) -> Inputs<'a> {
        let (StepBatch { offsets, slots, rows, .. }, mut values) = (batch, &batch.values);
        if let Some(profile) = card.profile.as_ref().filter(|own| !own.scales.keeps(values)) {
            self.row_scales.clear();
            self.row_scales.extend(batch.keys.iter().map(|&key| profile.scales.scale_of(key)));
            self.values.clear();
            let features = values.iter().zip(rows);
            self.values.extend(features.map(|(&x, &row)| scaled(x, self.row_scales[row as usize])));
            values = &self.values;
        }
        Inputs { offsets, slots, values, rows, linear: &self.linear, vectors: &self.vectors, dense }
    }
}

impl Network {
    pub(crate) fn new(card: Card, workers: Workers) -> Self {
        let model =
            Model::new(card.settings.model, card.settings.dim, card.schema.slots(), workers);
        Self { card, model, operands: Operands::default(), grads: Gradients::default() }
    }

    pub(crate) fn tables(&self) -> &'static [&'static str] {
        if self.model.dim() == 0 { &[LINEAR] } else { &[LINEAR, VECTORS] }
    }

    /// The rule of the weights (0), the vectors (1) or the dense parameters (2).
    fn optimizer(&self, kind: usize) -> Result<Optimizer, heter_ps::Error> {
        let Card { settings, profile, .. } = &self.card;
        let rule = Optimizer::by_name(&settings.optimizer)?;
        Ok(match profile.as_ref().filter(|_| is_adagrad(&settings.optimizer)) {
            Some(profile) => rule
                .with("lr", profile.paces[kind].rate(settings.lr))?
                .with("eps", profile.paces[kind].damping / BATCH as f32)?,
            None => rule.with("lr", settings.lr)?,
        })
    }

    /// What the sum of a step's gradients is divided by. An example counts the same in a short step
    /// as in a full one, and under Adagrad, whose state sums them up, at any batch size.
    fn divisor(&self) -> f32 {
        let Card { settings, profile, .. } = &self.card;
        let is_paced = profile.is_some() && is_adagrad(&settings.optimizer);
        let weight = profile.as_ref().map_or(1.0, |profile| profile.weight);
        (if is_paced { BATCH } else { settings.batch }) as f32 * weight
    }

    /// The model's tables on `hardware`, which may `track_changes`. They get the same calls and the
    /// same life cycle, so a key has a row in all of them or in none.
    pub(crate) fn declare(&self, hardware: &Hardware, track_changes: bool) -> Result<Builder> {
        let (settings, mut builder) = (&self.card.settings, hardware.builder());
        let rows = [(1, Init::Zeros), (self.model.dim(), Init::Normal { std: 0.01 })];
        for (kind, (&name, (dim, init))) in self.tables().iter().zip(rows).enumerate() {
            let mut table = TableConfig::new(name, dim).optimizer(self.optimizer(kind)?).init(init);
            if let Some(rows) = settings.max_rows {
                table = table.limit(Limit::rows(rows), Eviction::Lru);
            }
            if let Some(count) = settings.admit_after.filter(|&count| count > 1) {
                table = table.admit_after(count);
            }
            if let Some(days) = settings.expire_days {
                table = table.expire_after(Expiry::Days(days));
            }
            let table = table.dtype(settings.dtype).track_changes(track_changes);
            builder = builder.table(hardware.bound(table, self.tables().len()));
        }
        let rows = FIRST_ROWS.min(settings.max_rows.unwrap_or(usize::MAX));
        Ok(builder.seed(settings.seed).capacity(rows))
    }

    /// The dense parameters at their first values.
    pub(crate) fn dense(&self) -> Result<heter_dense::Builder> {
        let mut values = self.model.initial_dense(self.card.settings.seed);
        values[0] = self.card.profile.as_ref().map_or(0.0, |profile| profile.bias);
        let (mut builder, mut rest) = (Dense::builder(self.optimizer(2)?), &values[..]);
        for tensor in self.model.tensors() {
            let own;
            (own, rest) = rest.split_at(tensor.len());
            builder = builder.parameter(&tensor.name, &tensor.shape, own);
        }
        Ok(builder)
    }

    /// Replaces `scores` with those of `batch`. `lookup` reads rows out of the named table.
    pub(crate) fn score(
        &mut self,
        batch: &StepBatch,
        dense: &[f32],
        lookup: impl Fn(&str, &[u64], &mut [f32]) -> Result,
        scores: &mut Vec<f32>,
    ) -> Result {
        for (table, out) in self.tables().iter().zip(self.operands.open(batch, self.model.dim())) {
            lookup(table, &batch.keys, out)?;
        }
        scores.clear();
        self.model.predict(self.operands.inputs(&self.card, batch, dense), scores);
        Ok(())
    }

    /// Whether `score` shows that training has diverged.
    pub(crate) fn is_wild(&self, score: f32) -> bool {
        let is_far = |own: &Profile| (score - own.bias).abs() > WILD_SCORE;
        !score.is_finite() || self.card.profile.as_ref().is_some_and(is_far)
    }

    /// The weight of each row of the last batch. That of a key without a row is zero.
    pub(crate) fn weights(&self) -> &[f32] {
        &self.operands.linear
    }

    /// Takes one step, of which `batch` is this rank's share. Returns the sum of the batch's losses.
    /// If it diverges, it does so on all ranks. The rows of the `next` keys are fetched meanwhile.
    pub(crate) fn step(
        &mut self,
        ps: &HeterPs,
        dense: &mut Dense,
        batch: &StepBatch,
        next: Option<&[u64]>,
    ) -> Result<f64> {
        let (tables, keys, scale) = (self.tables(), &batch.keys, self.divisor().recip());
        let [linear, vectors] = self.operands.open(batch, self.model.dim());
        let mut pulls = [Pull::new(LINEAR, keys, linear), Pull::new(VECTORS, keys, vectors)];
        ps.pull_many(&mut pulls[..tables.len()]).map_err(explain)?;
        if let Some(next) = next {
            tables.iter().try_for_each(|table| ps.prefetch(table, next))?;
        }

        let (card, grads) = (&self.card, &mut self.grads);
        let (objective, l2) = (card.objective(), card.settings.l2);
        let targets =
            Targets { objective, labels: &batch.labels, weights: &batch.weights, scale, l2 };
        let inputs = self.operands.inputs(card, batch, dense.gather(DENSE)?);
        let loss = self.model.differentiate(inputs, targets, grads);

        let pushes =
            [Push::new(LINEAR, keys, &grads.linear), Push::new(VECTORS, keys, &grads.vectors)];
        ps.push_many(&pushes[..tables.len()]).map_err(explain)?;
        dense.add_gradients(DENSE, &grads.dense)?;
        dense.step()?;
        Ok(loss)
    }
}

/// A table's `error`, in the terms of training.
pub(crate) fn explain(error: heter_ps::Error) -> Error {
    match &error {
        heter_ps::Error::Table { cause, .. } if cause.is_bad_gradient() => {
            Error::Diverged("a gradient is not finite, or above 1e15".into())
        }
        heter_ps::Error::Table { cause, .. } if cause.is_overflow() => {
            Error::Diverged("an update overflows".into())
        }
        heter_ps::Error::Table { cause: heter_ps::TableError::BatchAboveLimit { .. }, .. } => {
            Error::from(error).at("--max-rows is too low for --batch or --pass-size")
        }
        heter_ps::Error::Table { cause: heter_ps::TableError::Budget { .. }, .. } => {
            Error::from(error).at("the tables share --memory and --gpu-memory equally")
        }
        _ => error.into(),
    }
}
