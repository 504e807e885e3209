//! A saved model, ready to score examples.

mod familiarity;
mod scorer;

use std::collections::BTreeMap;
use std::path::Path;

use heter_data::{Dataset, Reader, Schema};
use heter_ps::checkpoint::{Checkpoint, Export, Tensor};
use heter_ps::{HeterPs, Load};
use heter_serve::Options;
use serde::Serialize;

use self::familiarity::Familiarity;
pub use self::scorer::Scorer;
use crate::card::Card;
use crate::error::{Error, Result, require};
use crate::event::Event;
use crate::feed::{Outlet, Stage, StepBatch};
use crate::hardware::Hardware;
use crate::metrics::{Groups, Metrics, Quality};
use crate::network::{DENSE, Network};
use crate::skipped::Skipped;

/// So many examples are scored at once, or about so many features if that comes first.
const CHUNK_EXAMPLES: usize = 1024;
const CHUNK_FEATURES: usize = 1 << 16;

/// A model that a [`Trainer`](crate::Trainer) has saved, or its export.
pub struct Predictor {
    workspace: Workspace,
    tables: Tables,
    dense: Vec<f32>,
}

/// A model's arithmetic, with the buffers of one thread.
struct Workspace {
    network: Network,
    batch: StepBatch,
    scores: Vec<f32>,
}

impl Workspace {
    fn new(network: Network) -> Self {
        Self { network, batch: StepBatch::default(), scores: Vec::new() }
    }

    /// The dense parameters among the saved `tensors`.
    fn dense(&self, tensors: &BTreeMap<String, Tensor>) -> Result<Vec<f32>> {
        let mut dense = self.network.dense()?.build()?;
        dense.restore_parameters(tensors)?;
        Ok(dense.gather(DENSE)?.to_vec())
    }

    /// Replaces the scores with those of `examples`. `lookup` reads rows out of the named table.
    fn score(
        &mut self,
        examples: &heter_data::Batch,
        dense: &[f32],
        lookup: impl Fn(&str, &[u64], &mut [f32]) -> Result,
    ) -> Result {
        self.batch.copy_features(examples);
        self.network.score(&self.batch, dense, lookup, &mut self.scores)?;
        if !self.scores.iter().all(|score| score.is_finite()) {
            return Err(Error::Diverged("a prediction is not finite".into()));
        }
        Ok(())
    }

    fn predictions(&self) -> impl Iterator<Item = f32> {
        let objective = self.network.card.objective();
        self.scores.iter().map(move |&score| objective.prediction(score))
    }
}

enum Tables {
    Checkpoint(Box<HeterPs>),
    Export(heter_serve::Model),
}

/// One line of the data, with the model's answer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Row<'a> {
    /// Its cell in the column of [`heter_data::Options::id`].
    pub id: &'a str,
    /// The keys of its features.
    pub keys: &'a [u64],
    /// The probability, or the label under the squared loss. It is NaN for a line that was skipped.
    pub prediction: f32,
}

/// How well a model predicts labelled examples.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// Their number.
    pub examples: u64,
    /// The bad lines that were passed over.
    pub skipped_lines: u64,
    /// Over all examples.
    #[serde(flatten)]
    pub quality: Quality,
    /// The mean AUC of the groups that have both classes, each counted by its examples.
    pub group_auc: Option<f64>,
}

/// Consecutive examples, and the bad line after them, if there is one.
#[derive(Default)]
struct Chunk {
    examples: heter_data::Batch,
    skipped: Skipped,
    skipped_id: String,
    is_last: bool,
}

impl Predictor {
    /// Opens the newest checkpoint at `path`, or else the export there.
    ///
    /// # Errors
    /// If there is neither, it is damaged, or no trainer has saved it.
    pub fn open(path: impl AsRef<Path>, hardware: &Hardware) -> Result<Self> {
        let (path, workers) = (path.as_ref(), hardware.workers()?);
        let checkpoint = if path.is_dir() { Checkpoint::find(path)? } else { None };
        let (network, tensors, tables) = if let Some(checkpoint) = checkpoint {
            let network =
                Network::new(Card::read(path, |name| checkpoint.metadata(name))?, workers);
            let ps = network.declare(hardware, false)?.load_with(&checkpoint, &Load::new())?;
            (network, checkpoint.inference_tensors()?, Tables::Checkpoint(ps.into()))
        } else {
            let export = Export::find(path)?.ok_or_else(|| {
                let problem = "no checkpoint or export here; 'train --out DIR' saves one";
                Error::Refused(format!("{}: {problem}", path.display()))
            })?;
            if hardware.gpus().is_some() {
                let problem = "an export is read from its files; --device takes a checkpoint";
                return Err(Error::Setting(problem.into()));
            }
            let network = Network::new(Card::read(path, |name| export.metadata(name))?, workers);
            let tensors = export.dense_tensors()?;
            let options =
                hardware.memory_bytes.into_iter().fold(Options::new(), Options::memory_bytes);
            let options = hardware.spill_dir.iter().fold(options, Options::spill_dir);
            (
                network,
                tensors,
                Tables::Export(heter_serve::Model::from_export_with(export, &options)?),
            )
        };
        let workspace = Workspace::new(network);
        Ok(Self { dense: workspace.dense(&tensors)?, workspace, tables })
    }

    /// How the model reads data. Its examples must be opened with [`Dataset::open_with`].
    pub fn schema(&self) -> &Schema {
        &self.workspace.network.card.schema
    }

    /// Each example's probability, or its label under the squared loss.
    ///
    /// # Errors
    /// If the examples have slots that the model lacks, or a prediction is not finite.
    pub fn predict(&mut self, examples: &heter_data::Batch) -> Result<Vec<f32>> {
        self.score(examples)?;
        Ok(self.workspace.predictions().collect())
    }

    /// Hands `take` a row for each line of `data`, in order and a few at a time. From a pipe it gets
    /// all that have come, without a wait for more.
    ///
    /// # Errors
    /// That of `take`, or as [`predict`](Self::predict), or if the data cannot be read.
    pub fn predict_all<E: From<Error>>(
        &mut self,
        data: &Dataset,
        mut take: impl FnMut(&[Row]) -> Result<(), E>,
        tell: impl FnMut(Event),
    ) -> Result<(), E> {
        let (objective, mut told) = (self.workspace.network.card.objective(), 0);
        let answer = |Chunk { examples, skipped, skipped_id, .. }: &Chunk, scores: &[f32]| {
            let bounds = examples.offsets();
            let good = scores.iter().enumerate().map(|(at, &score)| Row {
                id: examples.id(at),
                keys: &examples.keys()[bounds[at]..bounds[at + 1]],
                prediction: objective.prediction(score),
            });
            let bad = std::mem::replace(&mut told, skipped.lines)..skipped.lines;
            let bad = bad.map(|_| Row { id: skipped_id, keys: &[], prediction: f32::NAN });
            take(&Vec::from_iter(good.chain(bad)))
        };
        self.score_all(data, answer, tell).map(drop)
    }

    /// Compares the predictions for `data` with its labels. With `by_group`, examples that have one
    /// cell in the column of [`heter_data::Options::id`] are a group, and each takes 16 bytes.
    ///
    /// # Errors
    /// As [`predict_all`](Self::predict_all), or if the data was opened without labels.
    pub fn evaluate(
        &mut self,
        data: &Dataset,
        by_group: bool,
        tell: impl FnMut(Event),
    ) -> Result<Evaluation> {
        let mut metrics = Metrics::new(self.workspace.network.card.objective());
        let mut groups = by_group.then(Groups::default);
        let add = |Chunk { examples, .. }: &Chunk, scores: &[f32]| -> Result {
            require!(
                examples.labels().len() == scores.len(),
                "the data was opened without its labels"
            );
            for (at, &score) in scores.iter().enumerate() {
                let (label, weight) = (examples.labels()[at], examples.weights()[at]);
                metrics.add(score, label, weight);
                groups.iter_mut().for_each(|all| all.add(examples.id(at), score, label, weight));
            }
            Ok(())
        };
        let skipped_lines = self.score_all(data, add, tell)?;
        let (examples, quality) = (metrics.examples, metrics.quality());
        let group_auc = quality.auc.and(groups).and_then(Groups::auc);
        Ok(Evaluation { examples, skipped_lines, quality, group_auc })
    }

    fn score(&mut self, examples: &heter_data::Batch) -> Result {
        let slots = self.schema().slots() as u32;
        require!(examples.slots().iter().all(|&slot| slot < slots), "{FOREIGN}");
        self.workspace.score(examples, &self.dense, |table, keys, out| match &self.tables {
            Tables::Checkpoint(ps) => Ok(ps.lookup(table, keys, out)?),
            Tables::Export(model) => Ok(model.table(table)?.lookup(keys, out)?),
        })
    }

    /// Hands `take` each chunk of `data` with its scores. Returns the number of bad lines.
    fn score_all<E: From<Error>>(
        &mut self,
        data: &Dataset,
        mut take: impl FnMut(&Chunk, &[f32]) -> Result<(), E>,
        mut tell: impl FnMut(Event),
    ) -> Result<u64, E> {
        if data.schema() != self.schema() {
            return Err(Error::Refused(FOREIGN.into()).into());
        }
        let (reader, mut familiarity) = (data.reader(), Familiarity::new(self.schema()));
        let chunks = Stage::start("reader", 1, move |out| read(reader, out))?;
        loop {
            let chunk = chunks.receive()?;
            self.score(&chunk.examples)?;
            take(&chunk, &self.workspace.scores)?;
            familiarity.add(&chunk.examples, self.workspace.network.weights());
            familiarity.warning(chunk.is_last).map(Event::Warning).into_iter().for_each(&mut tell);
            if chunk.is_last {
                chunk.skipped.note().map(Event::Note).into_iter().for_each(tell);
                return Ok(chunk.skipped.lines);
            }
            chunks.give_back(chunk);
        }
    }
}

const FOREIGN: &str = "the data was not opened with the model's schema";

fn read(mut reader: Reader, out: &Outlet<Chunk>) -> Result {
    let mut wanted = 1;
    loop {
        let mut chunk = out.spare();
        chunk.examples.clear();
        let read = reader.read_ready(&mut chunk.examples, wanted);
        (chunk.skipped, chunk.is_last) = (Skipped::by(&reader), matches!(read, Ok(None)));
        reader.skipped_id().clone_into(&mut chunk.skipped_id);
        let fitting = CHUNK_FEATURES * chunk.examples.len() / chunk.examples.keys().len().max(1);
        wanted = fitting.clamp(1, CHUNK_EXAMPLES.min(2 * wanted));
        // The examples before a fault are answered first.
        if !out.send(chunk) || read?.is_none() {
            return Ok(());
        }
    }
}
