//! Which examples a run trains and tests on, and which of them this rank reads.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use heter_data::{Dataset, Schema};

use crate::cluster::Ranks;
use crate::feed::Span;

#[derive(Clone)]
pub(crate) enum Examples {
    /// Every rank reads all of them, and takes its slice of each batch.
    Shared(Span),
    /// There are `count` parts. This rank reads `own`, each after its number; none is empty.
    Parts { count: usize, own: Vec<(usize, Span)> },
}

/// The examples to train on, and those to test on.
#[derive(Clone)]
pub(crate) struct Split {
    pub(crate) schema: Schema,
    pub(crate) train: Examples,
    pub(crate) test: Option<Examples>,
    /// The number of training examples, if they were counted for a holdout.
    pub(crate) cut: Option<u64>,
}

impl Split {
    /// Trains on all of `data`.
    pub(crate) fn whole(data: Dataset) -> Self {
        let schema = data.schema().clone();
        Self { schema, train: Examples::Shared(Span::whole(data)), test: None, cut: None }
    }

    /// Tests on the last `share` of `data`, which it counts first.
    pub(crate) fn holdout(data: Dataset, share: f64) -> Result<Self> {
        let (schema, (examples, [train, test])) = (data.schema().clone(), cut(data, share)?);
        let cut = Some(check_cut(train.examples.end, examples, share)?);
        Ok(Self { schema, train: Examples::Shared(train), test: Some(Examples::Shared(test)), cut })
    }

    /// Trains on the parts in `folder`, of which part p goes to rank p mod N, and tests on the last
    /// `share` of each. A collective.
    pub(crate) fn parts(
        ranks: &Ranks,
        folder: &Path,
        schema: Schema,
        share: Option<f64>,
        open: impl Fn(&Path, &Schema) -> Result<Dataset>,
    ) -> Result<Self> {
        let (mut train, mut test, mut totals) = (Vec::new(), Vec::new(), [0.0; 2]);
        let count = count_parts(folder).and_then(|count| {
            ensure!(count > 0, "{}: no parts 0, 1, ...; 'split' writes them", folder.display());
            for part in (ranks.rank()..count).step_by(ranks.size()) {
                let data = match open(&folder.join(part.to_string()), &schema) {
                    Err(error) if is_empty(&error) => continue,
                    data => data?,
                };
                let Some(share) = share else {
                    train.push((part, Span::whole(data)));
                    continue;
                };
                let (examples, [before, after]) = cut(data, share)?;
                totals = [totals[0] + before.examples.end as f64, totals[1] + examples as f64];
                train.push((part, before));
                test.push((part, after));
            }
            Ok(count)
        });
        let count = ranks.agree("opening the parts", count)?;
        ranks.sum("counting the parts", &mut totals)?;
        let cut = share.map(|share| check_cut(totals[0] as u64, totals[1] as u64, share));
        let cut = ranks.agree("counting the parts", cut.transpose())?;
        let test = share.map(|_| Examples::Parts { count, own: test });
        Ok(Self { schema, train: Examples::Parts { count, own: train }, test, cut })
    }

    /// The number of parts, or 0 if the ranks share the data.
    pub(crate) fn count_parts(&self) -> usize {
        match self.train {
            Examples::Shared(_) => 0,
            Examples::Parts { count, .. } => count,
        }
    }
}

fn is_empty(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(heter_data::Error::Empty { .. }))
}

/// The number of examples in `data`, and the spans before and in its last `share`.
fn cut(data: Dataset, share: f64) -> Result<(u64, [Span; 2])> {
    let examples = data.count()?;
    let cut = examples - (examples as f64 * share).round() as u64;
    Ok((examples, [0..cut, cut..u64::MAX].map(|examples| Span { data: data.clone(), examples })))
}

fn check_cut(cut: u64, examples: u64, share: f64) -> Result<u64> {
    ensure!(
        0 < cut && cut < examples,
        "--holdout {share} of {examples} examples leaves none to {} on",
        if cut == 0 { "train" } else { "test" }
    );
    Ok(cut)
}

/// The number of parts in `folder`: files or folders called 0, 1, 2 and so on, without a gap.
pub(crate) fn count_parts(folder: &Path) -> Result<usize> {
    let unreadable = || format!("cannot list the parts in {}", folder.display());
    let mut parts = Vec::new();
    for entry in std::fs::read_dir(folder).with_context(unreadable)? {
        let name = entry.with_context(unreadable)?.file_name().to_string_lossy().into_owned();
        match name.parse::<usize>() {
            Ok(part) if part.to_string() == name => parts.push(part),
            _ if name.starts_with(['.', '_']) => {}
            _ => bail!("{}: '{name}' is not a part; parts are called 0, 1, 2", folder.display()),
        }
    }
    parts.sort_unstable();
    match parts.iter().zip(0..).find(|&(&part, expected)| part != expected) {
        Some((_, missing)) => bail!("{}: part {missing} is missing", folder.display()),
        None => Ok(parts.len()),
    }
}
