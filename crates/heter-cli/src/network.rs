//! A model joined to its tables: what to pull for a batch, and what to push back.

use anyhow::{Result, ensure};
use heter_data::Batch;
use heter_dense::{Dense, Unit};
use heter_ps::{Builder, HeterPs, Init, Pull, Push, TableConfig};
use heter_table::internal::{Part, Workers, check_size};

use crate::model::{Floats, Gradients, Inputs, Model};
use crate::settings::Settings;

/// The table of each feature's weight.
pub(crate) const LINEAR: &str = "linear";
/// The table of each feature's vector, which LR lacks.
const VECTORS: &str = "vectors";

/// The dense parameters are small enough to be one unit.
pub(crate) const DENSE: Unit = Unit(0);

/// Examples that are scored at once.
pub(crate) const SCORING_BATCH: usize = 1024;

pub(crate) struct Network {
    pub(crate) model: Model,
    rows: Rows,
    grads: Gradients,
}

/// The rows that a batch reads from each table.
#[derive(Default)]
struct Rows {
    distinct: Part<u64>,
    /// Each feature's row.
    numbers: Vec<u32>,
    linear: Floats,
    vectors: Floats,
}

impl Rows {
    /// Room in each table for a row per feature.
    fn resize(&mut self, batch: &Batch, dim: usize) -> [&mut [f32]; 2] {
        let rows = batch.keys().len();
        self.numbers.clear();
        self.numbers.extend((0..rows).map(|row| row as u32));
        [self.linear.open(rows), self.vectors.open(rows * dim)]
    }

    /// The batch's distinct keys, and room in each table for their rows.
    ///
    /// Most keys of a click log repeat within a batch. Finding that out once for both tables also
    /// keeps the rows and their gradients within a core's cache.
    fn share(&mut self, batch: &Batch, dim: usize) -> Result<(&[u64], [&mut [f32]; 2])> {
        check_size(batch.keys().len())?;
        self.distinct.build(batch.keys(), |_| true);
        self.numbers.clear();
        self.numbers.extend(self.distinct.members().map(|(_, row)| row as u32));
        let keys = self.distinct.ids();
        Ok((keys, [self.linear.open(keys.len()), self.vectors.open(keys.len() * dim)]))
    }

    fn inputs<'a>(&'a self, batch: &'a Batch, dense: &'a [f32]) -> Inputs<'a> {
        let (offsets, slots, values) = (batch.offsets(), batch.slots(), batch.values());
        let Self { numbers: rows, linear, vectors, .. } = self;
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
        Ok(tables.fold(builder.seed(settings.seed), Builder::table))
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
        for (table, out) in self.tables().iter().zip(self.rows.resize(batch, self.model.dim())) {
            lookup(table, batch.keys(), out)?;
        }
        logits.clear();
        self.model.predict(self.rows.inputs(batch, dense), logits);
        ensure!(
            logits.iter().all(|logit| logit.is_finite()),
            "a prediction is not finite, so training has diverged; lower --lr"
        );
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
        let tables = self.tables();
        let (keys, [linear, vectors]) = self.rows.share(batch, self.model.dim())?;
        let mut pulls = [Pull::new(LINEAR, keys, linear), Pull::new(VECTORS, keys, vectors)];
        ps.pull_many(&mut pulls[..tables.len()])?;

        let (inputs, grads) = (self.rows.inputs(batch, dense.gather(DENSE)?), &mut self.grads);
        let scale = (step_examples as f32).recip();
        let loss = self.model.differentiate(inputs, batch.labels(), scale, grads);
        ensure!(loss.is_finite(), "the loss is not finite: training diverged; lower --lr");

        let keys = self.rows.distinct.ids();
        let pushes =
            [Push::new(LINEAR, keys, &grads.linear), Push::new(VECTORS, keys, &grads.vectors)];
        ps.push_many(&pushes[..tables.len()])?;
        dense.add_gradients(DENSE, &grads.dense)?;
        dense.step()?;
        Ok(loss)
    }
}
