//! The checkpoints of a run: their flags, their folder, and the signals that ask for one.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use heter_ps::Save;
use heter_ps::checkpoint::{Checkpoint, Writer};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::Learner;
use super::origin::{Bookmark, Origin};
use crate::card::Card;
use crate::cluster::Ranks;
use crate::commands::up_to;
use crate::output::note;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Checkpoints")]
pub(crate) struct SaveFlags {
    /// Save in this folder: at the end, and on SIGINT or SIGTERM
    #[arg(long, value_name = "DIR", group = "folder")]
    pub(crate) out: Option<PathBuf>,
    /// Also save after every so many steps
    #[arg(long, value_name = "STEPS", requires = "folder")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) save_every: Option<u64>,
    /// Keep the newest N checkpoints [default: 1]
    #[arg(long, value_name = "N", requires = "folder", value_parser = up_to(usize::MAX))]
    keep: Option<usize>,
    /// Continue the run that is saved in --out, or start it if nothing is
    #[arg(long, requires = "folder")]
    resume: bool,
    /// Start from the model that is saved in this folder, and train it on new data
    #[arg(long, value_name = "DIR")]
    init: Option<PathBuf>,
}

impl SaveFlags {
    /// Refuses an `--out` that holds what this run may not replace.
    pub(crate) fn check_folder(&self) -> Result<()> {
        let Some(out) = &self.out else { return Ok(()) };
        let (saved, dir) = (Checkpoint::list(out)?, out.display());
        ensure!(
            !saved.contains(out),
            "{dir} is one checkpoint; --out takes the folder that holds it"
        );
        ensure!(
            self.resume || saved.is_empty(),
            "{dir} already holds a checkpoint; continue it with --resume, or choose another --out"
        );
        Ok(())
    }

    /// The checkpoint to start from, if any.
    pub(crate) fn origin(&self) -> Result<Option<Origin>> {
        self.check_folder()?;
        if let Some(out) = &self.out {
            let dir = out.display();
            if let Some(origin) = Origin::resume(out)? {
                return Ok(Some(origin));
            }
            if self.resume {
                note(format_args!("nothing is saved in {dir} yet, so the run starts afresh"));
            }
        }
        self.init.as_deref().map(Origin::init).transpose()
    }
}

/// Holds a run's folder against other writers, and saves into it.
pub(super) struct Saver {
    writer: Writer,
    every: Option<u64>,
    card: Card,
    /// That of the folder's newest checkpoint.
    saved: Option<Bookmark>,
}

impl Saver {
    /// `None` without `--out`. `origin` is what [`SaveFlags::origin`] has found.
    pub(super) fn new(
        flags: &SaveFlags,
        origin: Option<&Origin>,
        card: Card,
        ranks: &Ranks,
    ) -> Result<Option<Self>> {
        let Some(out) = &flags.out else { return Ok(None) };
        let writer = Writer::lock_among(out, &ranks.group)?.keep(flags.keep.unwrap_or(1));
        let resumed = origin.filter(|origin| origin.bookmark.is_some());
        ensure!(
            Checkpoint::list(out)?.pop().as_deref() == resumed.map(|run| run.checkpoint.path()),
            "{}: another run has saved here since this one started",
            out.display()
        );
        let saved = resumed.and_then(|origin| origin.bookmark);
        Ok(Some(Self { writer, every: flags.save_every, card, saved }))
    }

    /// From now on SIGINT and SIGTERM set `stop` instead of ending the process.
    ///
    /// A second signal does no more than the first, since launchers often send one to the process
    /// and another to its group.
    pub(super) fn catch_signals(&self, stop: &Arc<AtomicBool>) -> Result<()> {
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, stop.clone()).context("cannot catch signals")?;
        }
        Ok(())
    }

    /// Whether `--save-every` asks for a checkpoint after so many steps.
    pub(super) fn is_due(&self, steps: u64) -> bool {
        self.every.is_some_and(|every| steps.is_multiple_of(every))
    }

    /// Saves, unless the folder has this very moment. Returns a line that says so.
    pub(super) fn save(&mut self, learner: &mut Learner) -> Result<String> {
        let (bookmark, steps) = (learner.bookmark, learner.bookmark.steps);
        if self.saved != Some(bookmark) {
            learner.ranks.record(steps, "saving");
            let mut save = Save::new()
                .tensors(learner.dense.tensors()?)
                .metadata(Card::NAME, &self.card)?
                .metadata(Bookmark::NAME, &bookmark)?;
            if !learner.parts.is_empty() {
                save = save.metadata(Bookmark::PARTS, &learner.all_parts()?)?;
            }
            let saved = learner.ps.save_with(&mut self.writer, &save);
            let saved = saved.with_context(|| format!("cannot save step {steps}"))?;
            saved.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
            self.saved = Some(bookmark);
        }
        Ok(format!("step {steps} is saved in {}", self.writer.folder().display()))
    }
}
