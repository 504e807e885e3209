//! Predictions from raw column values, for any number of threads at once.

use std::sync::Arc;

use crossbeam::queue::SegQueue;
use heter_data::{Batch, Cells, RowEncoder};
use heter_serve::Model;
use heter_table::internal::Workers;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{CHUNK_EXAMPLES, CHUNK_FEATURES, Workspace};
use crate::card::Card;
use crate::error::Result;
use crate::network::Network;

/// One version of a trained model, as a service needs it. It gives the numbers of a
/// [`Predictor`](crate::Predictor), each call on its own thread.
pub struct Scorer {
    model: Arc<Model>,
    card: Card,
    encoder: RowEncoder,
    dense: Vec<f32>,
    /// One for each call that has run beside others.
    idle: SegQueue<Workspace>,
}

impl Scorer {
    /// Whether a trainer has saved `model`. Other programs' tables give rows but no predictions.
    pub fn suits(model: &Model) -> bool {
        /// Another program may keep a value of its own under the card's name.
        #[derive(Deserialize)]
        struct Outline {
            #[serde(rename = "schema")]
            _schema: IgnoredAny,
            #[serde(rename = "settings")]
            _settings: IgnoredAny,
        }
        matches!(model.metadata::<Outline>(Card::NAME), Ok(Some(_)))
    }

    /// The scorer of `model`.
    ///
    /// # Errors
    /// If no trainer has saved it, or its tables and dense tensors do not fit its settings.
    pub fn new(model: Arc<Model>) -> Result<Self> {
        let card = Card::read(model.path(), |name| model.metadata(name))?;
        let mut workspace = Self::workspace(&card);
        let (encoder, dense) = (RowEncoder::new(&card.schema)?, workspace.dense(model.tensors())?);
        // One example shows a table that is missing or of another width.
        let mut trial = Batch::default();
        encoder.push(&vec![""; encoder.columns().len()], &mut trial)?;
        workspace.score(&trial, &dense, |table, keys, out| lookup(&model, table, keys, out))?;
        let idle = SegQueue::new();
        idle.push(workspace);
        Ok(Self { model, card, encoder, dense, idle })
    }

    fn workspace(card: &Card) -> Workspace {
        Workspace::new(Network::new(card.clone(), Workers::default()))
    }

    /// The tables that it reads.
    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    /// How it finds its columns and turns their values into keys.
    pub fn encoder(&self) -> &RowEncoder {
        &self.encoder
    }

    /// Each row's probability, or its label under the squared loss.
    ///
    /// # Errors
    /// [`Error::Data`](crate::Error::Data) if the columns do not [fit](RowEncoder::bind) the model, or
    /// a value does not suit its column.
    pub fn predict(&self, columns: &[(impl AsRef<str>, Cells)]) -> Result<Vec<f32>> {
        let rows = self.encoder.bind(columns)?;
        let mut workspace = self.idle.pop().unwrap_or_else(|| Self::workspace(&self.card));
        let (mut predictions, mut chunk) = (Vec::with_capacity(rows.len()), Batch::default());
        let scored = (0..rows.len()).try_for_each(|row| {
            rows.push(row, &mut chunk)?;
            let is_full = chunk.len() == CHUNK_EXAMPLES || chunk.keys().len() >= CHUNK_FEATURES;
            if is_full || row + 1 == rows.len() {
                let lookup =
                    |table: &str, keys: &_, out: &mut _| lookup(&self.model, table, keys, out);
                workspace.score(&chunk, &self.dense, lookup)?;
                predictions.extend(workspace.predictions());
                chunk.clear();
            }
            Ok(())
        });
        self.idle.push(workspace);
        scored.map(|()| predictions)
    }
}

fn lookup(model: &Model, table: &str, keys: &[u64], out: &mut [f32]) -> Result {
    Ok(model.table(table)?.lookup(keys, out)?)
}

impl std::fmt::Debug for Scorer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scorer").field("model", &self.model.path()).finish_non_exhaustive()
    }
}
