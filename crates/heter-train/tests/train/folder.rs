//! A temporary folder with logs and models.

use std::path::PathBuf;

use heter_table::owner_hash;
use heter_train::data::{self, Dataset};
use heter_train::{Error, Event, Hardware, Held, Loss, Options, Predictor, Report, Split, Trainer};

pub(crate) struct Folder(tempfile::TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes `header`, if it is not empty, and then `line` of each example's number.
    pub(crate) fn write(
        &self,
        name: &str,
        header: &str,
        examples: u64,
        line: impl Fn(u64) -> String,
    ) {
        let header = Some(header.to_owned()).filter(|header| !header.is_empty());
        let lines = header.into_iter().chain((0..examples).map(line));
        std::fs::write(self.path(name), String::from_iter(lines.map(|line| line + "\n"))).unwrap();
    }

    /// Options that save in `out`, on one thread.
    pub(crate) fn options(&self, out: &str) -> Options {
        let mut options = Options::default();
        (options.out, options.hardware.threads) = (Some(self.path(out)), Some(1));
        options
    }

    /// Trains on the file `log`, of which `hold` holds examples out.
    pub(crate) fn run(
        &self,
        log: &str,
        options: &Options,
        hold: impl FnOnce(Split) -> Split,
        tell: impl FnMut(Event),
    ) -> Result<Report, Error> {
        let trainer = Trainer::new(options.clone())?;
        let reading = data::Options::new().real_labels(trainer.loss() == Loss::Squared);
        let data = match trainer.schema() {
            Some(schema) => Dataset::open_with([self.path(log)], schema, &reading)?,
            None => Dataset::open([self.path(log)], &reading)?,
        };
        trainer.run(&hold(Split::new(data)), tell)
    }

    /// Trains on all of `log`.
    pub(crate) fn train(&self, log: &str, options: &Options) -> Report {
        self.run(log, options, |split| split, drop).unwrap()
    }

    /// Trains on `log`, and tests on its last `share`.
    pub(crate) fn test(&self, log: &str, options: &Options, share: f64) -> Report {
        self.run(log, options, |split| split.test(Held::Share(share)), drop).unwrap()
    }

    pub(crate) fn predictions(&self, model: &str, log: &str) -> Vec<f32> {
        let mut predictor = Predictor::open(self.path(model), &Hardware::default()).unwrap();
        let data = Dataset::open_with([self.path(log)], predictor.schema(), &data::Options::new());
        let mut examples = data::Batch::default();
        data.unwrap().reader().read(&mut examples, usize::MAX).unwrap();
        predictor.predict(&examples).unwrap()
    }
}

/// A number from 0 to 1 that depends on `example` and `column` alone.
pub(crate) fn draw(example: u64, column: u64) -> f64 {
    (owner_hash(owner_hash(example) ^ column) >> 11) as f64 / (1u64 << 53) as f64
}

/// An id below `ids`, of which the low ones are common.
pub(crate) fn id(example: u64, column: u64, ids: f64) -> u64 {
    ids.powf(draw(example, column)) as u64
}
