//! A model joined to its tables: what to pull for a batch, and what to push back.

use anyhow::{Result, ensure};
use heter_dense::{Dense, Unit};
use heter_ps::{Builder, HeterPs, Init, Pull, Push, TableConfig};
use heter_table::internal::{Floats, Workers};

use crate::feed::Batch;
use crate::model::{Gradients, Inputs, Model};
use crate::settings::Settings;

/// The table of each feature's weight.
pub(crate) const LINEAR: &str = "linear";
/// The table of each feature's vector, which LR lacks.
const VECTORS: &str = "vectors";

/// The dense parameters are small enough to be one unit.
pub(crate) const DENSE: Unit = Unit(0);

/// An index for this many keys takes 2 MiB, and spares the first steps its growth.
const FIRST_ROWS: usize = 100_000;

/// Examples that are scored at once.
pub(crate) const SCORING_BATCH: usize = 1024;

/// The error of a model whose numbers have overflowed, with the first that shows it.
#[derive(Debug)]
pub(crate) struct Diverged(&'static str);

impl std::fmt::Display for Diverged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is not finite: training diverged; lower --lr", self.0)
    }
}

impl std::error::Error for Diverged {}

pub(crate) struct Network {
    pub(crate) model: Model,
    rows: Rows,
    grads: Gradients,
}

/// The rows that a batch reads from each table.
#[derive(Default)]
struct Rows {
    linear: Floats,
    vectors: Floats,
}

impl Rows {
    /// Room in each table for the rows of `batch`.
    fn open(&mut self, batch: &Batch, dim: usize) -> [&mut [f32]; 2] {
        [self.linear.open(batch.keys.len()), self.vectors.open(batch.keys.len() * dim)]
    }

    fn inputs<'a>(&'a self, batch: &'a Batch, dense: &'a [f32]) -> Inputs<'a> {
        let (Batch { offsets, slots, values, rows, .. }, Self { linear, vectors }) = (batch, self);
        Inputs { offsets, slots, values, rows, linear, vectors, dense }
    }
}

impl Network {
    pub(crate) fn new(settings: &Settings, slots: usize, workers: Workers) -> Self {
        let model = Model::new(settings.model, settings.dim, slots, workers);
        Self { model, rows: Rows::default(), grads: Gradients::default() }
    }

    pub(crate) fn tables(&self) -> &'static [&'static str] {
        if self.model.dim() == 0 { &[LINEAR] } else { &[LINEAR, VECTORS] }
    }

    /// Adds the model's tables to `builder`.
    pub(crate) fn declare(&self, builder: Builder, settings: &Settings) -> Result<Builder> {
        let optimizer = settings.optimizer()?;
        let rows = [(1, Init::Zeros), (self.model.dim(), Init::Normal { std: 0.01 })];
        let tables = self.tables().iter().zip(rows).map(|(&name, (dim, init))| {
            TableConfig::new(name, dim).optimizer(optimizer.clone()).init(init)
        });
        Ok(tables.fold(builder.seed(settings.seed).capacity(FIRST_ROWS), Builder::table))
    }

    /// The dense parameters at their first values.
    pub(crate) fn dense(&self, settings: &Settings) -> Result<heter_dense::Builder> {
        let values = self.model.initial_dense(settings.seed);
        let (mut builder, mut rest) = (Dense::builder(settings.optimizer()?), &values[..]);
        for tensor in self.model.tensors() {
            let own;
            (own, rest) = rest.split_at(tensor.len());
            builder = builder.parameter(&tensor.name, &tensor.shape, own);
        }
        Ok(builder)
    }

    /// Replaces `logits` with those of `batch`. `lookup` reads rows out of the named table.
    pub(crate) fn score(
        &mut self,
        batch: &Batch,
        dense: &[f32],
        lookup: impl Fn(&str, &[u64], &mut [f32]) -> Result<()>,
        logits: &mut Vec<f32>,
    ) -> Result<()> {
        for (table, out) in self.tables().iter().zip(self.rows.open(batch, self.model.dim())) {
            lookup(table, &batch.keys, out)?;
        }
        logits.clear();
        self.model.predict(self.rows.inputs(batch, dense), logits);
        ensure!(logits.iter().all(|logit| logit.is_finite()), Diverged("a prediction"));
        Ok(())
    }

    /// Takes one step down the mean loss of `step_examples` examples, of which `batch` is this
    /// process's share. Returns the sum of the batch's losses.
    pub(crate) fn step(
        &mut self,
        ps: &HeterPs,
        dense: &mut Dense,
        batch: &Batch,
        step_examples: usize,
    ) -> Result<f64> {
        let (tables, keys) = (self.tables(), &batch.keys);
        let [linear, vectors] = self.rows.open(batch, self.model.dim());
        let mut pulls = [Pull::new(LINEAR, keys, linear), Pull::new(VECTORS, keys, vectors)];
        ps.pull_many(&mut pulls[..tables.len()])?;

        let (inputs, grads) = (self.rows.inputs(batch, dense.gather(DENSE)?), &mut self.grads);
        let scale = (step_examples as f32).recip();
        let loss = self.model.differentiate(inputs, &batch.labels, scale, grads);
        ensure!(loss.is_finite(), Diverged("the loss"));

        let pushes =
            [Push::new(LINEAR, keys, &grads.linear), Push::new(VECTORS, keys, &grads.vectors)];
        ps.push_many(&pushes[..tables.len()])?;
        dense.add_gradients(DENSE, &grads.dense)?;
        dense.step()?;
        Ok(loss)
    }
}
