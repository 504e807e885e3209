//! A saved model, ready to score examples.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use heter_data::{Batch, Schema};
use heter_ps::checkpoint::{Checkpoint, Export, Tensor};
use heter_ps::{HeterPs, Load};

use crate::card::Card;
use crate::commands::usage;
use crate::feed::{Feed, Route, Span};
use crate::network::{DENSE, Network, SCORING_BATCH};
use crate::placement::Placement;

pub(crate) struct Predictor {
    schema: Schema,
    network: Network,
    tables: Tables,
    dense: Vec<f32>,
}

enum Tables {
    Loaded(HeterPs),
    Mapped(heter_serve::Model),
}

impl Predictor {
    /// Opens the newest checkpoint at `path`, or else the export there.
    pub(crate) fn open(path: &Path, placement: &Placement) -> Result<Self> {
        if path.is_dir()
            && let Some(checkpoint) = Checkpoint::find(path)?
        {
            let card = Card::read(path, |name| checkpoint.metadata(name))?;
            return Self::new(card, &checkpoint.tensors()?, placement, |network, card| {
                let builder = network.declare(placement.builder()?, &card.settings)?;
                Ok(Tables::Loaded(builder.load_with(&checkpoint, &Load::new())?))
            });
        }
        let Some(export) = Export::find(path)? else {
            bail!("{}: no checkpoint or export here; 'train --out DIR' saves one", path.display())
        };
        if placement.gpus().is_some() {
            return Err(usage("an export is read from its files; --device takes a checkpoint"));
        }
        let card = Card::read(path, |name| export.metadata(name))?;
        Self::new(card, &export.dense_tensors()?, placement, |_, _| {
            Ok(Tables::Mapped(heter_serve::Model::from_export(export)?))
        })
    }

    fn new(
        card: Card,
        tensors: &BTreeMap<String, Tensor>,
        placement: &Placement,
        tables: impl FnOnce(&Network, &Card) -> Result<Tables>,
    ) -> Result<Self> {
        let network = Network::new(&card.settings, card.schema.slots(), placement.workers()?);
        let mut dense = network.dense(&card.settings)?.build()?;
        dense.restore_parameters(tensors)?;
        let (tables, dense) = (tables(&network, &card)?, dense.gather(DENSE)?.to_vec());
        Ok(Self { schema: card.schema, network, tables, dense })
    }

    /// How the model reads data.
    pub(crate) fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Hands the logits of `span` to `take`, a batch at a time and in order.
    pub(crate) fn score(
        &mut self,
        span: Span,
        mut take: impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        let lookup = |table: &str, keys: &[u64], out: &mut [f32]| match &self.tables {
            Tables::Loaded(ps) => Ok(ps.lookup(table, keys, out)?),
            Tables::Mapped(model) => Ok(model.table(table)?.lookup(keys, out)?),
        };
        let mut feed = Feed::start(Route::once(span), Arc::default())?;
        let (mut batch, mut logits) = (Batch::default(), Vec::new());
        while feed.next(&mut batch, SCORING_BATCH)?.is_some() {
            self.network.score(&batch, &self.dense, lookup, &mut logits)?;
            take(&logits)?;
        }
        feed.skipped().report();
        Ok(())
    }
}
