//! Which examples a run trains, validates and tests on, and which of them this rank reads.

use std::path::{Path, PathBuf};

use heter_data::{Dataset, Schema};

use crate::error::{Error, Result, require};
use crate::feed::Span;
use crate::ranks::Ranks;
use crate::skipped::Skipped;

/// The examples to train on, and those that are held out.
#[derive(Clone, Debug)]
#[must_use]
pub struct Split {
    data: Dataset,
    parts: Option<(PathBuf, heter_data::Options)>,
    valid: Option<Held>,
    test: Option<Held>,
}

/// Examples that a model is measured on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Held {
    /// This share of the training data, from its end, or from the end of each part.
    Share(f64),
    /// Other data, opened with the schema of the training data.
    Data(Dataset),
}

impl Split {
    /// Trains on `data`. Every rank reads all of it, and takes its slice of each batch.
    pub fn new(data: Dataset) -> Self {
        Self { data, parts: None, valid: None, test: None }
    }

    /// Trains on the files or folders called 0, 1, 2 and so on in `folder`, of which part p goes to
    /// rank p mod N. `all` is the whole folder, and gives the schema.
    pub fn parts(all: Dataset, folder: impl Into<PathBuf>, options: heter_data::Options) -> Self {
        Self { parts: Some((folder.into(), options)), ..Self::new(all) }
    }

    /// Tests the finished model on `examples`.
    pub fn test(self, examples: Held) -> Self {
        Self { test: Some(examples), ..self }
    }

    /// Scores `examples` after each epoch, stops when that no longer improves, and ends with the
    /// model of the best epoch. A share is one of what the test leaves.
    pub fn valid(self, examples: Held) -> Self {
        Self { valid: Some(examples), ..self }
    }

    pub(crate) fn schema(&self) -> &Schema {
        self.data.schema()
    }

    /// Whether the test, and the validation, have data of their own.
    pub(crate) fn has_own_data(&self) -> [bool; 2] {
        [&self.test, &self.valid].map(|held| matches!(held, Some(Held::Data(_))))
    }

    /// Opens and counts what this rank reads. A collective.
    pub(crate) fn lay_out(&self, ranks: &Ranks) -> Result<Sets> {
        let mut sets = ranks.agree("opening the examples", self.cut(ranks))?;
        if sets.train.parts > 0 {
            ranks.sum("counting the parts", &mut sets.counts)?;
            sets.skipped = ranks.gather("the skipped lines", &sets.skipped)?.concat();
        }
        ranks.agree("counting the examples", self.check_counts(sets.counts))?;
        if let Some(Held::Data(data)) = &self.test {
            sets.test = Some(Examples::shared(data));
        }
        if let Some(Held::Data(data)) = &self.valid {
            sets.valid = Some(Examples::shared(data));
            match sets.refit.own.first_mut() {
                Some((0, span)) => span.0.push((data.clone(), ALL)),
                _ if ranks.rank() == 0 => {
                    sets.refit.own.insert(0, (0, Span::of(data.clone(), ALL)))
                }
                _ => {}
            }
        }
        Ok(sets)
    }

    /// The shares of `--holdout` and `--valid`.
    fn shares(&self) -> [Option<f64>; 2] {
        [&self.test, &self.valid].map(|held| match held {
            Some(Held::Share(share)) => Some(*share),
            _ => None,
        })
    }

    fn cut(&self, ranks: &Ranks) -> Result<Sets> {
        for held in self.test.iter().chain(&self.valid) {
            match held {
                Held::Share(share) => {
                    require!(0.0 < *share && *share < 1.0, "{share} is not a share between 0 and 1")
                }
                Held::Data(data) => require!(
                    data.schema() == self.schema(),
                    "held-out data must be opened with the schema of the training data"
                ),
            }
        }
        let ((parts, own), [holdout, valid]) = (self.open(ranks)?, self.shares());
        let (mut sets, mut counts, mut skipped) = ([const { Vec::new() }; 4], [0.0; 3], Vec::new());
        for (part, data) in own {
            let (mut tested, mut validated) = (u64::MAX, u64::MAX);
            if holdout.or(valid).is_some() {
                let mut reader = data.reader();
                let all = reader.skip(u64::MAX)?;
                let before = |all, share: Option<f64>| {
                    all - (all as f64 * share.unwrap_or(0.0)).round() as u64
                };
                tested = before(all, holdout);
                validated = before(tested, valid);
                counts
                    .iter_mut()
                    .zip([validated, tested, all])
                    .for_each(|(sum, n)| *sum += n as f64);
                skipped.push(Skipped::by(&reader));
            }
            let ranges = [0..validated, 0..tested, validated..tested, tested..u64::MAX];
            for (set, examples) in sets.iter_mut().zip(ranges) {
                set.push((part, Span::of(data.clone(), examples)));
            }
        }
        let [train, refit, validation, test] = sets.map(|own| Examples { parts, own });
        let (valid, test) = (valid.map(|_| validation), holdout.map(|_| test));
        Ok(Sets { train, refit, valid, test, counts, skipped })
    }

    /// The number of parts or 0, and those that this rank reads and that are not empty.
    fn open(&self, ranks: &Ranks) -> Result<(usize, Vec<(usize, Dataset)>)> {
        let Some((folder, options)) = &self.parts else {
            return Ok((0, vec![(0, self.data.clone())]));
        };
        let (count, mut own) = (count_parts(folder)?, Vec::new());
        require!(count > 0, "{}: no parts 0, 1, ...; 'split' writes them", folder.display());
        for part in (ranks.rank()..count).step_by(ranks.size()) {
            match Dataset::open_with([folder.join(part.to_string())], self.schema(), options) {
                Err(heter_data::Error::Empty { .. }) => {}
                data => own.push((part, data?)),
            }
        }
        Ok((count, own))
    }

    fn check_counts(&self, [validated, tested, all]: [f64; 3]) -> Result {
        let cuts = [("--holdout", "test", tested, all), ("--valid", "validate", validated, tested)];
        for (share, (flag, verb, cut, examples)) in self.shares().into_iter().zip(cuts) {
            let (Some(share), verb) = (share, if cut == 0.0 { "train" } else { verb }) else {
                continue;
            };
            require!(
                0.0 < cut && cut < examples,
                "{flag} {share} of {examples} examples leaves none to {verb} on"
            );
        }
        Ok(())
    }
}

const ALL: std::ops::Range<u64> = 0..u64::MAX;

/// What this rank reads of one set of examples.
pub(crate) struct Examples {
    /// The number of parts, or 0 if all ranks read the same.
    pub(crate) parts: usize,
    /// Each after its part's number.
    pub(crate) own: Vec<(usize, Span)>,
}

impl Examples {
    fn shared(data: &Dataset) -> Self {
        Self { parts: 0, own: vec![(0, Span::of(data.clone(), ALL))] }
    }
}

/// A [`Split`] as this rank reads it.
pub(crate) struct Sets {
    pub(crate) train: Examples,
    /// The training and the validation examples together.
    pub(crate) refit: Examples,
    pub(crate) valid: Option<Examples>,
    pub(crate) test: Option<Examples>,
    /// If the data was counted: the examples before the validation, before the test, and in all.
    counts: [f64; 3],
    /// The bad lines that counting has met.
    pub(crate) skipped: Vec<Skipped>,
}

impl Sets {
    /// The number of training examples, if a share is held out.
    pub(crate) fn cut(&self) -> Option<u64> {
        (self.counts[2] > 0.0).then_some(self.counts[0] as u64)
    }
}

/// The number of parts in `folder`: files or folders called 0, 1, 2 and so on, without a gap.
///
/// # Errors
/// If it cannot be listed, or holds anything else.
pub fn count_parts(folder: &Path) -> Result<usize> {
    let (dir, mut parts) = (folder.display(), Vec::new());
    let unreadable = |error| Error::Io(error).at(format_args!("cannot list the parts in {dir}"));
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let name = entry.map_err(unreadable)?.file_name().to_string_lossy().into_owned();
        match name.parse::<usize>() {
            Ok(part) if part.to_string() == name => parts.push(part),
            _ => require!(
                name.starts_with(['.', '_']),
                "{dir}: '{name}' is not a part; parts are called 0, 1, 2"
            ),
        }
    }
    parts.sort_unstable();
    for (expected, &part) in parts.iter().enumerate() {
        require!(part == expected, "{dir}: part {expected} is missing");
    }
    Ok(parts.len())
}
