//! Runs a trace through a [`HeterPs`].

mod trace;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use heter_ps::checkpoint::paddle::{Layout, TextFormat, TextRow};
use heter_ps::{Ctr, HeterPs, Push, Resource, Selection, TextExport, field};

use self::trace::{Event, Step, Trace};

const TABLE: &str = "sparse";

/// Show, click and the scalar weight, which a pull gives before the vector.
const HEAD: usize = 3;

/// How much was found to agree.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Compared {
    pub(crate) pulled_rows: usize,
    pub(crate) saves: usize,
    pub(crate) saved_rows: usize,
    pub(crate) values: usize,
}

impl fmt::Display for Compared {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { pulled_rows, saves, saved_rows, values } = self;
        write!(f, "{pulled_rows} pulled rows and {saved_rows} rows in {saves} saves agree")?;
        write!(f, " ({values} values)")
    }
}

/// Replays the trace in `dir`. The first difference is an error.
pub(crate) fn replay(dir: &Path) -> Result<Compared> {
    let Trace { slot, config, events } = Trace::read(dir)?;
    let (table, ctr) = config.table(TABLE)?;
    let builder = HeterPs::builder().resource(Resource::cpu(2)).table(table.report_evicted(true));
    let mut replay = Replay {
        ps: builder.build()?,
        format: config.format()?,
        ctr,
        slot,
        initial_range: config.sparse_initial_range,
        adopted: HashSet::new(),
        compared: Compared::default(),
    };
    for (event, number) in events.iter().zip(1..) {
        match event {
            Event::Step(step) => replay.step(step).context("a step"),
            Event::Save { mode, dir: name } => {
                replay.save(*mode, &dir.join(name)).with_context(|| format!("the save {name:?}"))
            }
            Event::Shrink => replay.shrink(),
        }
        .with_context(|| format!("event {number}"))?;
    }
    ensure!(replay.compared.values > 0, "the trace has nothing to compare");
    Ok(replay.compared)
}

struct Replay {
    ps: HeterPs,
    format: TextFormat,
    ctr: Ctr,
    slot: i32,
    initial_range: f32,
    /// The keys whose vectors have been given Paddle's first values.
    adopted: HashSet<u64>,
    compared: Compared,
}

impl Replay {
    fn step(&mut self, step: &Step) -> Result<()> {
        let keys = step.keys.iter().map(|key| key.parse().with_context(|| format!("key '{key}'")));
        let (keys, width) = (keys.collect::<Result<Vec<u64>>>()?, self.ps.width(TABLE)?);
        let lengths =
            [step.show.len(), step.click.len(), step.dloss_demb.len(), step.pulled_before.len()];
        ensure!(lengths == [keys.len(); 4], "{} keys have lists of {lengths:?}", keys.len());

        for (&key, theirs) in keys.iter().zip(&step.pulled_before) {
            self.adopt(key, theirs.get(HEAD..).unwrap_or_default())?;
        }
        let mut pulled = vec![0.0; keys.len() * width];
        self.ps.pull_sparse(TABLE, &keys, &mut pulled)?;
        for ((&key, ours), theirs) in keys.iter().zip(pulled.chunks(width)).zip(&step.pulled_before)
        {
            self.compare(key, "pulled row", ours, theirs)?;
        }
        self.compared.pulled_rows += keys.len();

        // Paddle pushes the gradient of the summed loss.
        let mut grads = Vec::new();
        for (at, gradient) in step.dloss_demb.iter().enumerate() {
            grads.extend([step.show[at], step.click[at]]);
            grads.extend(gradient.iter().map(|g| g * keys.len() as f32));
        }
        self.ps
            .push_many(&[Push::new(TABLE, &keys, &grads).slots(&vec![self.slot; keys.len()])])?;
        Ok(())
    }

    /// Does what one of Paddle's four modes of saving does, and compares the rows with those at `path`.
    fn save(&mut self, mode: u8, path: &Path) -> Result<()> {
        let theirs = self.read(path)?;
        theirs.values().try_for_each(|row| self.adopt(row.key, &row.vector))?;
        let reset =
            |selection| self.ps.reset_delta_scores(TABLE, &self.ps.select(TABLE, selection)?);
        let ours = match mode {
            0 => self.export(None)?,
            1 => {
                let rows = self.export(Some(Selection::Delta))?;
                reset(Selection::Delta)?;
                rows
            }
            2 => {
                reset(Selection::Base)?;
                self.export(Some(Selection::Base))?
            }
            3 => {
                let rows = self.export(None)?;
                self.ps.advance_days(1);
                rows
            }
            _ => bail!("mode {mode} is not from 0 to 3"),
        };
        if let Some(key) = ours.keys().find(|key| !theirs.contains_key(key)) {
            bail!("key {key} is saved here, but not by Paddle");
        }
        for (key, theirs) in &theirs {
            let ours = ours.get(key).with_context(|| format!("key {key} is saved by Paddle alone"));
            self.compare_rows(ours?, theirs)?;
        }
        self.compared.saves += 1;
        self.compared.saved_rows += theirs.len();
        Ok(())
    }

    fn shrink(&mut self) -> Result<()> {
        self.ps.shrink(TABLE)?;
        self.ps.take_evicted(TABLE)?.iter().for_each(|key| _ = self.adopted.remove(key));
        Ok(())
    }

    /// Paddle draws new vectors at random, so each is taken from the save or pull that first shows
    /// it. That always precedes its training.
    fn adopt(&mut self, key: u64, theirs: &[f32]) -> Result<()> {
        let mut row = self.ps.read_rows(TABLE, &[key])?;
        let has_vector = row.words(field::HAS_VECTOR) == Some(&[1]);
        let ours = row.floats_mut(field::WEIGHTS).unwrap_or_default();
        if !has_vector || ours.len() != theirs.len() || !self.adopted.insert(key) {
            return Ok(());
        }
        let is_drawn =
            |w: &f32| w.abs() <= self.initial_range || close(w.abs(), self.initial_range);
        ensure!(theirs.iter().all(is_drawn), "key {key}: {theirs:?} is not a new vector");
        ours.copy_from_slice(theirs);
        Ok(self.ps.write_rows(TABLE, &row)?)
    }

    /// The table's rows, by way of the text that Paddle would load.
    fn export(&self, selection: Option<Selection>) -> Result<BTreeMap<u64, TextRow>> {
        let (dir, all) = (tempfile::tempdir()?, TextExport::new(Layout::Common).shards(1));
        let options = selection.into_iter().fold(all, TextExport::selection);
        self.ps.export_paddle(&[TABLE], dir.path().join("000"), &options)?;
        self.read(dir.path())
    }

    fn read(&self, path: &Path) -> Result<BTreeMap<u64, TextRow>> {
        let mut rows = BTreeMap::new();
        self.format.read(path, |row| match rows.insert(row.key, row.clone()) {
            Some(_) => {
                Err(heter_ps::checkpoint::Error::Invalid("the key has a row already".into()))
            }
            None => Ok(()),
        })?;
        Ok(rows)
    }

    fn compare_rows(&mut self, ours: &TextRow, theirs: &TextRow) -> Result<()> {
        let key = ours.key;
        let [here, there] = [ours, theirs].map(|row| (row.slot, row.unseen_days));
        ensure!(here == there, "key {key}: slot and unseen days are {here:?}, Paddle's {there:?}");
        self.compared.values += 2;
        let [here, there] =
            [ours, theirs].map(|row| [row.delta_score, row.show, row.click, row.scalar]);
        self.compare(key, "delta score, show, click and scalar", &here, &there)?;
        self.compare(key, "scalar's state", &ours.scalar_state, &theirs.scalar_state)?;
        // Paddle leaves a vector out of its save once the score has decayed below the threshold.
        if theirs.vector.is_empty()
            && self.ctr.score(ours.show, ours.click) < self.ctr.vector_threshold
        {
            return Ok(());
        }
        self.compare(key, "vector", &ours.vector, &theirs.vector)?;
        self.compare(key, "vector's state", &ours.vector_state, &theirs.vector_state)
    }

    fn compare(&mut self, key: u64, what: &str, ours: &[f32], theirs: &[f32]) -> Result<()> {
        let agree =
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(&a, &b)| close(a, b));
        ensure!(agree, "key {key}, {what}: {ours:?} here, {theirs:?} in Paddle");
        self.compared.values += ours.len();
        Ok(())
    }
}

/// Paddle saves six digits.
fn close(ours: f32, theirs: f32) -> bool {
    (ours - theirs).abs() <= 1e-6 + 1e-4 * theirs.abs()
}
