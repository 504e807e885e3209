//! Saving: every table at one step boundary, streamed to a [`Writer`].

use std::collections::BTreeMap;
use std::path::Path;

use heter_checkpoint::internal::to_json;
use heter_checkpoint::{self as checkpoint, Draft, Saved, Tensor, Writer};
use heter_comm::Reduce;
use parking_lot::{MutexGuard, RwLockUpgradableReadGuard};
use serde::Serialize;

use super::stream::Stream;
use super::{Part, PendingSave, Saves};
use crate::HeterPs;
use crate::error::{Error, Result};

/// What a save holds beside the tables, and whether it may be a delta.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Save {
    delta: bool,
    tensors: BTreeMap<String, Tensor>,
    metadata: BTreeMap<String, serde_json::Value>,
}

impl Save {
    /// All rows, and nothing else.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to write only what has changed since the last save or load. Every
    /// table must [track changes](crate::TableConfig::track_changes).
    ///
    /// The save is a full one all the same if that checkpoint is not in the folder as it was, if it
    /// ends a chain of 64 deltas, after a CTR table's `shrink`, or if the log of changes has outgrown
    /// the table or an eighth of its budget.
    pub fn delta(self, delta: bool) -> Self {
        Self { delta, ..self }
    }

    /// Adds a dense tensor. Exports leave out those whose name starts with
    /// [`OPTIMIZER_PREFIX`](checkpoint::OPTIMIZER_PREFIX).
    pub fn tensor(self, name: impl Into<String>, tensor: Tensor) -> Self {
        self.tensors([(name.into(), tensor)])
    }

    /// Adds dense tensors.
    pub fn tensors(mut self, tensors: impl IntoIterator<Item = (String, Tensor)>) -> Self {
        self.tensors.extend(tensors);
        self
    }

    /// Adds a value, such as the position in the data.
    ///
    /// # Errors
    /// If JSON cannot hold it, as it cannot a NaN or an infinity.
    pub fn metadata(mut self, name: impl Into<String>, value: &impl Serialize) -> Result<Self> {
        let name = name.into();
        let value = to_json(&name, value)?;
        self.metadata.insert(name, value);
        Ok(self)
    }
}

impl HeterPs {
    /// Saves all tables in the folder `dir`, in place of their earlier checkpoints there.
    ///
    /// # Errors
    /// As [`save_with`](Self::save_with), and if another writer has the folder.
    pub fn save(&self, dir: impl AsRef<Path>) -> Result<Saved> {
        self.finish_saving()?;
        self.save_with(&mut Writer::lock_among(dir, &self.group())?, &Save::new())
    }

    /// Saves all tables as of one moment, also during a pass and while state is offloaded. Other
    /// threads' steps go on meanwhile, as under [`save_in_background`](Self::save_in_background).
    ///
    /// The ranks of a job call it together, each with a writer from [`Writer::lock_among`].
    ///
    /// # Errors
    /// If a file cannot be written. Without [`Writer::overwrite`], also if the folder holds a
    /// checkpoint that this server neither saved nor continues, or one with tables, tensors or
    /// metadata that this save lacks. The folder's last checkpoint is then still whole.
    pub fn save_with(&self, writer: &mut Writer, save: &Save) -> Result<Saved> {
        Self::save_together(&[Part::new(self)], writer, save)
    }

    /// As [`save_with`](Self::save_with), with the tables of several servers in one checkpoint. The
    /// folder counts as the first one's. All threads and ranks name the servers in one order.
    ///
    /// # Errors
    /// Also if two tables would have one name, or the servers span different ranks.
    pub fn save_together(parts: &[Part], writer: &mut Writer, save: &Save) -> Result<Saved> {
        let (_span, leader) = (tracing::debug_span!("save").entered(), Part::leader(parts)?);
        let (mut turns, mut draft, stream) = begin(parts, writer, save)?;
        let filled = stream.and_then(|stream| save.fill(&mut draft, stream));
        let saved = writer.finish(&leader.lineage, draft, filled);
        turns
            .iter_mut()
            .zip(parts)
            .for_each(|(turn, part)| turn.conclude(part.server, saved.as_ref().ok()));
        Ok(saved?)
    }

    /// As [`save_with`](Self::save_with), but returns once it has listed the rows. The checkpoint
    /// holds the tables as of this call, and is committed without another.
    ///
    /// A step copies each row that is not yet written before it changes it. It waits only while such
    /// copies take 256 MiB, or an eighth of a table's [budget](crate::TableConfig::memory_bytes).
    ///
    /// # Errors
    /// If the save cannot start, or [the last one has failed](Self::finish_saving). A later failure
    /// comes from [`PendingSave::wait`], or else from the next save.
    pub fn save_in_background(&self, writer: &mut Writer, save: Save) -> Result<PendingSave> {
        Self::save_together_in_background(&[Part::new(self)], writer, save)
    }

    /// As [`save_in_background`](Self::save_in_background) and [`save_together`](Self::save_together).
    ///
    /// # Errors
    /// As those.
    pub fn save_together_in_background(
        parts: &[Part],
        writer: &mut Writer,
        save: Save,
    ) -> Result<PendingSave> {
        let (span, leader) = (tracing::debug_span!("save"), Part::leader(parts)?);
        let (turns, mut draft, stream) = span.in_scope(|| begin(parts, writer, &save))?;
        let (writer, lineage) = (writer.lend(), leader.lineage.clone());
        let pending = PendingSave::start(leader.group(), move || {
            let filled = span.in_scope(|| stream.and_then(|stream| save.fill(&mut draft, stream)));
            writer.finish_apart(&lineage, draft, filled)
        });
        turns.into_iter().for_each(|mut turn| turn.pending = Some(pending.clone()));
        Ok(pending)
    }
}

impl Save {
    fn fill(&self, draft: &mut Draft, tables: Stream) -> Result<(), checkpoint::Error> {
        tables.write(draft)?;
        self.metadata.iter().try_for_each(|(name, value)| draft.metadata(name, value))?;
        draft.tensors(&self.tensors)
    }
}

/// Each server's turn, the draft, and the tables as of now. A failure to hold those is this rank's own.
type Begun<'a> = (Vec<MutexGuard<'a, Saves>>, Draft, Result<Stream, checkpoint::Error>);

fn begin<'a>(parts: &[Part<'a>], writer: &mut Writer, save: &Save) -> Result<Begun<'a>> {
    let (leader, mut turns) =
        (parts[0].server, Vec::from_iter(parts.iter().map(|part| part.server.saves.lock())));
    turns
        .iter_mut()
        .zip(parts)
        .map(|(turn, part)| turn.settle(part.server))
        .fold(Ok(()), Result::and)?;
    let locks = || parts.iter().flat_map(|part| part.server.tables.locks());
    let held = Vec::from_iter(locks().map(|table| table.upgradable_read()));
    let untracked = held.iter().find(|t| save.delta && !t.config().options.track_changes);
    let reason = untracked.map(|t| format!("table '{}' was built without track_changes", t.name()));
    leader
        .tables
        .agree("save", reason.map_or(Ok(()), |reason| Err(Error::option("delta", reason))))?;
    for (turn, part) in turns.iter_mut().zip(parts).filter(|(turn, part)| turn.names != part.names)
    {
        // Under another name, a table's changes would land on another's rows.
        (turn.base, turn.names) = (None, part.names.to_vec());
    }
    let is_tracked = save.delta && held.iter().all(|table| table.knows_changes());
    let base = turns[0]
        .base
        .as_ref()
        .filter(|_| is_tracked && turns.iter().all(|own| own.base == turns[0].base));
    let mut knows_counts = Vec::from_iter(held.iter().map(|t| u32::from(t.knows_changed_counts())));
    leader.group().all_reduce("save", &mut knows_counts, Reduce::Min)?;
    let draft = writer.begin(&leader.lineage, base)?;
    for turn in &mut turns {
        // A full save starts the log anew, so the old base is none even if it fails.
        (turn.base, turn.is_outdated) = (turn.base.take().filter(|_| draft.is_delta()), false);
    }

    let mut stream = Stream::new(held.iter().map(|table| table.spare_bytes()).min().unwrap_or(0));
    let mut held = Vec::from_iter(held.into_iter().map(RwLockUpgradableReadGuard::upgrade));
    let unknown = held.iter_mut().zip(knows_counts).filter(|(_, knows)| *knows == 0);
    unknown.for_each(|(table, _)| table.forget_changed_counts());
    let mut tables = locks().zip(held.iter_mut().map(|table| &mut **table));
    let begun = parts.iter().try_for_each(|Part { server, names }| {
        let share = server.share();
        names
            .iter()
            .zip(&mut tables)
            .try_for_each(|(name, table)| stream.hold(table, name, &share, draft.is_delta()))
    });
    drop(held);
    Ok((turns, draft, begun.map(|()| stream)))
}
