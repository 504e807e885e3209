//! The steps of a run, and this rank's share of each.
//!
//! The examples of a step depend on the data and the batch size alone, never on the ranks. So any
//! number of them trains the same model, and can resume another's checkpoint.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::error::Result;
use crate::feed::{Dedup, Feed, Position, Reading, Route, Share, Span, StepBatch};
use crate::ranks::Ranks;
use crate::skipped::Skipped;
use crate::split::Examples;

/// One step.
#[derive(Clone, Default)]
pub(super) struct Step {
    /// Its examples on all ranks. There are none only to mark the end of an epoch.
    pub(super) examples: usize,
    /// How far the job has come after it: with parts, the sum over them.
    pub(super) position: Position,
    /// How far each of this rank's parts has come, after its number.
    pub(super) parts: Vec<(usize, Position)>,
}

/// How examples are gone through.
pub(super) struct Schedule<'a> {
    pub(super) batch: usize,
    pub(super) shuffle: Option<u64>,
    pub(super) epochs: u64,
    pub(super) from: Position,
    /// Where each part resumes, if any does.
    pub(super) parts: &'a [Position],
    /// Whether the features that have one key share a row.
    pub(super) joins_rows: bool,
    /// Whether the last examples of an epoch count less and less.
    pub(super) tapers: bool,
}

pub(super) struct Steps {
    ranks: Ranks,
    epochs: u64,
    position: Position,
    feeds: Feeds,
}

enum Feeds {
    Shared(Box<Feed>),
    Parts { own: Vec<Part>, spare: Box<StepBatch>, dedup: Option<Box<Dedup>> },
}

struct Part {
    number: usize,
    feed: Feed,
    position: Position,
}

impl Steps {
    /// `begun` has a reading for each of this rank's spans, if they have been sampled.
    ///
    /// With one rank, a wait for input ends once `stop` is set. Several stop only between steps.
    pub(super) fn start(
        ranks: &Ranks,
        examples: &Examples,
        begun: Vec<Reading>,
        schedule: &Schedule,
        stop: &Arc<AtomicBool>,
    ) -> Result<Self> {
        let &Schedule { batch, shuffle, epochs, from, parts, joins_rows, tapers } = schedule;
        let mut begun = begun.into_iter();
        let mut start = |span: &Span, shuffle, from, share, stop| {
            let route = Route { span: span.clone(), shuffle, from, epochs };
            let reading = begun.next().map_or_else(|| route.catch_up(), Ok)?;
            Feed::start(route, reading, share, stop)
        };
        let feeds = match examples.parts {
            0 => {
                let stop = if ranks.size() == 1 { stop.clone() } else { Arc::default() };
                let share =
                    Share { batch, rank: ranks.rank(), ranks: ranks.size(), joins_rows, tapers };
                let feed = start(&examples.own[0].1, shuffle, from, share, stop);
                feed.map(|feed| Feeds::Shared(feed.into()))
            }
            count => {
                let part = |&(number, ref span): &(usize, Span)| {
                    let position = parts.get(number).copied().unwrap_or_default();
                    let shuffle = shuffle.map(|seed| seed ^ (number as u64) << 32);
                    let batch = (batch / count + usize::from(number < batch % count)).max(1);
                    let share = Share { batch, rank: 0, ranks: 1, joins_rows, tapers };
                    let feed = start(span, shuffle, position, share, Arc::default());
                    let feed = feed.map_err(|error| error.at(format_args!("part {number}")))?;
                    Ok(Part { number, position, feed })
                };
                let dedup = (joins_rows && examples.own.len() > 1).then(Box::default);
                let own = examples.own.iter().map(part).collect::<Result<_>>();
                own.map(|own| Feeds::Parts { own, spare: Box::default(), dedup })
            }
        };
        let feeds = ranks.agree("finding the place in the data", feeds)?;
        Ok(Self { ranks: ranks.clone(), epochs, position: from, feeds })
    }

    /// Replaces `batch` with this rank's share of the next step, if there is one. A collective.
    pub(super) fn next(&mut self, batch: &mut StepBatch) -> Result<Option<Step>> {
        let step = match &mut self.feeds {
            Feeds::Shared(feed) => {
                let Some(position) = feed.next(batch)? else { return Ok(None) };
                if self.ranks.size() > 1 && position.seen != self.position.seen {
                    self.ranks.group.check_same("the data", &format!("{:?}", position.seen))?;
                }
                Step { examples: feed.taken(), position, parts: Vec::new() }
            }
            Feeds::Parts { .. } if self.position.epoch >= self.epochs => return Ok(None),
            Feeds::Parts { own, spare: taken, dedup } => {
                let epoch = self.position.epoch;
                batch.clear();
                // A part that has ended its epoch waits for the others.
                for part in own.iter_mut().filter(|part| part.position.epoch == epoch) {
                    part.position = part.feed.next(taken)?.unwrap_or(part.position);
                    batch.append(taken);
                }
                if let Some(dedup) = dedup {
                    batch.join_rows(dedup)?;
                }
                let going = own.iter().filter(|part| part.position.epoch == epoch).count();
                let seen: u64 = own.iter().map(|part| part.position.seen.examples).sum();
                let mut totals = [batch.len() as f64, going as f64, seen as f64];
                self.ranks.sum("the batch", &mut totals)?;
                let ([examples, going, seen], mut position) =
                    (totals.map(|n| n as u64), self.position);
                position.seen.examples = seen;
                (position.epoch, position.examples) =
                    if going == 0 { (epoch + 1, 0) } else { (epoch, position.examples + examples) };
                let parts = own.iter().map(|part| (part.number, part.position)).collect();
                Step { examples: examples as usize, position, parts }
            }
        };
        self.position = step.position;
        Ok(Some(step))
    }

    /// The keys of this rank's share of the next step, as far as they are read by now.
    pub(super) fn coming_keys(&mut self) -> Vec<u64> {
        match &mut self.feeds {
            Feeds::Shared(feed) => feed.coming_keys().to_vec(),
            Feeds::Parts { own, .. } => {
                own.iter_mut().flat_map(|part| part.feed.coming_keys()).copied().collect()
            }
        }
    }

    /// The bad lines that all ranks have passed over in the current epoch. A collective.
    pub(super) fn skipped(&self) -> Result<Vec<Skipped>> {
        match &self.feeds {
            Feeds::Shared(feed) => Ok(vec![feed.skipped().clone()]),
            Feeds::Parts { own, .. } => {
                let own: Vec<_> = own.iter().map(|part| part.feed.skipped().clone()).collect();
                Ok(self.ranks.gather("the skipped lines", &own)?.concat())
            }
        }
    }
}
