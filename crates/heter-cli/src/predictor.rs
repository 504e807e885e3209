//! A saved model, ready to score examples.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use heter_data::Schema;
use heter_ps::checkpoint::{Checkpoint, Export, Tensor};
use heter_ps::{HeterPs, Load};

use crate::card::Card;
use crate::commands::usage;
use crate::feed::{Batch, Feed, Route, Share, Span};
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

    /// Hands each example's logit to `take` in order, and `None` in the place of a bad line.
    pub(crate) fn score(
        &mut self,
        span: Span,
        mut take: impl FnMut(Option<f32>) -> Result<()>,
    ) -> Result<()> {
        let lookup = |table: &str, keys: &[u64], out: &mut [f32]| match &self.tables {
            Tables::Loaded(ps) => Ok(ps.lookup(table, keys, out)?),
            Tables::Mapped(model) => Ok(model.table(table)?.lookup(keys, out)?),
        };
        let mut feed = Feed::start(Route::once(span), Share::whole(SCORING_BATCH), Arc::default())?;
        let (mut batch, mut logits, mut told) = (Batch::default(), Vec::new(), 0);
        while feed.next(&mut batch)?.is_some() {
            self.network.score(&batch, &self.dense, lookup, &mut logits)?;
            for (&logit, &bad_lines) in logits.iter().zip(&batch.bad_lines) {
                (told..bad_lines).try_for_each(|_| take(None))?;
                told = bad_lines;
                take(Some(logit))?;
            }
        }
        (told..feed.skipped().lines).try_for_each(|_| take(None))?;
        feed.skipped().report();
        Ok(())
    }
}
