//! Loading: new tables are filled beside the live ones, and replace them only once all is well.

use std::path::{Path, PathBuf};

use heter_checkpoint::{Checkpoint, CheckpointId, Lineage, SavedTable};
use heter_comm::Group;
use heter_comm::internal::agree;
use heter_store::internal::{Tiers, is_state};
use heter_store::{Table, TableConfig};
use heter_table::{Field, Precision, Records};
use parking_lot::Mutex;

use super::Part;
use super::settings::TableSettings;
use crate::error::{Error, Result};
use crate::server::on;
use crate::{Builder, HeterPs};

/// The options of a load.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Load {
    offloaded: bool,
    offload_dir: Option<PathBuf>,
    keep_hyperparameters: bool,
    evict_to_limit: bool,
    any_optimizer: bool,
    dtype: Option<Precision>,
    tiers: Tiers,
}

impl Load {
    /// All state in memory, under the hyperparameters that were saved.
    pub fn new() -> Self {
        Self::default()
    }

    /// Loads the optimizers' state straight to where [`HeterPs::offload`] would put it.
    pub fn offloaded(self, dir: Option<&Path>) -> Self {
        Self { offloaded: true, offload_dir: dir.map(Path::to_owned), ..self }
    }

    /// Whether the tables keep their own hyperparameters, as for training on at another rate.
    pub fn keep_hyperparameters(self, keep: bool) -> Self {
        Self { keep_hyperparameters: keep, ..self }
    }

    /// Whether a table that was saved with more rows than its [limit](crate::TableConfig::limit)
    /// now allows is loaded all the same, and then evicts the excess in its usual order.
    pub fn evict_to_limit(self, evict: bool) -> Self {
        Self { evict_to_limit: evict, ..self }
    }

    /// Whether a table of plain rows that was saved under another rule is loaded all the same. It
    /// gets the weights, and its optimizer's state starts afresh.
    pub fn any_optimizer(self, any: bool) -> Self {
        Self { any_optimizer: any, ..self }
    }
}

/// The options of the tables that a [builder](Builder::load_with) was not given. A checkpoint keeps no
/// budget, since that belongs to a machine.
impl Load {
    /// A [type of weights](crate::TableConfig::dtype), in place of the one that was saved.
    pub fn dtype(self, dtype: Precision) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// As [`TableConfig::memory_bytes`](crate::TableConfig::memory_bytes), for each table.
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.tiers.memory_bytes = Some(bytes);
        self
    }

    /// As [`TableConfig::spill_dir`](crate::TableConfig::spill_dir).
    pub fn spill_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.tiers.spill_dir = Some(dir.into());
        self
    }

    /// As [`TableConfig::cache_bytes`](crate::TableConfig::cache_bytes), for each table.
    pub fn cache_bytes(mut self, bytes: usize) -> Self {
        self.tiers.cache_bytes = Some(bytes);
        self
    }

    /// All three of those.
    #[doc(hidden)]
    pub fn tiers(self, tiers: Tiers) -> Self {
        Self { tiers, ..self }
    }
}

impl Builder {
    /// A server with the newest checkpoint in `dir`.
    ///
    /// # Errors
    /// As [`load_with`](Self::load_with).
    pub fn load(self, dir: impl AsRef<Path>) -> Result<HeterPs> {
        let checkpoint = open(&self.job(), dir.as_ref())?;
        self.load_with(&checkpoint, &Load::new())
    }

    /// A server with the tables of `checkpoint`. Those that the builder was not given get the
    /// options that they were saved with.
    ///
    /// # Errors
    /// As [`HeterPs::load_with`], and if a table that was not given has a user's rule, saved
    /// without its [`Program`](crate::Program).
    pub fn load_with(mut self, checkpoint: &Checkpoint, load: &Load) -> Result<HeterPs> {
        let is_new = |saved: &SavedTable| self.tables.iter().all(|own| own.name != saved.name());
        let config = |saved: SavedTable| {
            let mut config = TableSettings::read(saved)?.config(saved.name())?;
            config.tiers = load.tiers.clone();
            Ok(load.dtype.into_iter().fold(config, TableConfig::dtype))
        };
        let configs = checkpoint.tables().filter(is_new).map(config).collect::<Result<Vec<_>>>();
        self.tables.extend(agree(&self.job(), "load", configs)?);
        let server = self.build()?;
        server.load_with(checkpoint, load).map(|()| server)
    }

    fn job(&self) -> Group {
        self.group.clone().unwrap_or_else(Group::alone)
    }
}

/// The newest checkpoint in `dir`, on all ranks of `job` or on none.
pub fn open(job: &Group, dir: &Path) -> Result<Checkpoint> {
    agree(job, "open the checkpoint", Checkpoint::open(dir).map_err(Error::from))
}

impl HeterPs {
    /// Replaces the contents of all tables with those of the newest checkpoint in `dir`, once a save
    /// in the background has ended.
    ///
    /// # Errors
    /// As [`load_with`](Self::load_with) and [`finish_saving`](Self::finish_saving).
    pub fn load(&self, dir: impl AsRef<Path>) -> Result {
        self.finish_saving()?;
        self.load_with(&open(&self.group(), dir.as_ref())?, &Load::new())
    }

    /// Replaces each table's rows, optimizer state, admission counts, clock, seed and
    /// hyperparameters with those of `checkpoint`, however many shards saved it. Its other options
    /// stay. The old rows are kept until the new ones are whole, so both must fit in memory.
    ///
    /// The ranks of a job call it together, with the same checkpoint, and all load or none does.
    ///
    /// # Errors
    /// If a file is damaged, a pass is open, the tables differ from those saved in name, dim or
    /// optimizer, or the rows exceed a limit. The tables are then untouched.
    pub fn load_with(&self, checkpoint: &Checkpoint, load: &Load) -> Result {
        Self::load_together(&[Part::new(self)], checkpoint, load)
    }

    /// As [`load_with`](Self::load_with), for several servers: all load, or none does.
    ///
    /// # Errors
    /// Also if two tables would have one name, or the servers span different ranks.
    pub fn load_together(parts: &[Part], checkpoint: &Checkpoint, load: &Load) -> Result {
        let (_span, job) = (tracing::debug_span!("load").entered(), Part::leader(parts)?.group());
        let CheckpointId { number, id, .. } = checkpoint.id();
        job.check_same("the checkpoint to load", &format!("number {number}, id {id}"))?;
        // Only the first rank's lineage counts, so the others need not look at every file.
        let lineage = (job.position() == 0).then(|| Lineage::of(checkpoint));
        let servers = Vec::from_iter(parts.iter().map(|part| part.server));
        let replacements = Self::read_checkpoint(parts, checkpoint, load);
        Self::replace(&servers, replacements, Some((checkpoint.id(), parts)))?;
        lineage.into_iter().for_each(|lineage| servers[0].lineage.extend(lineage));
        let mut trimmed = servers.iter().filter(|_| load.evict_to_limit);
        Ok(trimmed.try_for_each(|server| server.tables.trim())?)
    }

    fn read_checkpoint(
        parts: &[Part],
        checkpoint: &Checkpoint,
        load: &Load,
    ) -> Result<Vec<Vec<Table>>> {
        let is_wanted = |name| parts.iter().flat_map(|part| part.names).any(|own| own == name);
        if let Some(extra) = checkpoint.tables().find(|table| !is_wanted(table.name())) {
            let reason = "it was saved, but this server has no such table";
            return Err(Error::mismatch(extra.name(), reason));
        }
        // Every table is checked before any rows are read.
        let prepare = |Part { server, names }: &Part| {
            let names = server.table_names().iter().zip(*names);
            names.map(|(own, saved)| server.prepare(own, checkpoint.table(saved)?, load)).collect()
        };
        let empty = parts.iter().map(prepare).collect::<Result<Vec<Vec<_>>>>()?;
        let fill = |(part, tables): (&Part, Vec<_>)| {
            tables.into_iter().map(|empty| part.server.fill(empty)).collect()
        };
        parts.iter().zip(empty).map(fill).collect()
    }

    fn prepare<'a>(&self, name: &str, saved: SavedTable<'a>, load: &Load) -> Result<Empty<'a>> {
        let mut settings = TableSettings::read(saved)?;
        let mut table = self.replacement(name, settings.seed)?;
        let fresh_state = load.any_optimizer && settings.take_other_rule_of(&table);
        settings.check(&table)?;
        if !fresh_state {
            check_fields(&table, saved.fields())?;
        }
        if !(load.evict_to_limit && table.evicts()) {
            check_limit(&table, saved.rows())?;
        }
        if !load.keep_hyperparameters {
            settings.restore_hyperparameters(&mut table)?;
        }
        table.set_clock(settings.clock);
        if load.offloaded {
            on(&mut table, |table| table.offload(load.offload_dir.as_deref()))?;
        }
        // A delta must have the fields of its base, and the weights that its base holds.
        let is_exact = [Precision::F32, settings.dtype()].contains(&table.config().get_dtype());
        let takes_deltas = is_exact && !fresh_state && *table.layout().fields == *saved.fields();
        Ok(Empty { table, saved, fresh_state, takes_deltas })
    }

    fn fill(&self, Empty { mut table, saved, fresh_state, takes_deltas }: Empty) -> Result<Table> {
        let held = self.share().held;
        let part = (held.end() - held.start()) as f64 / u64::MAX as f64;
        on(&mut table, |table| table.expect((saved.rows() as f64 * part) as usize))?;
        let table = Mutex::new(table);
        saved.read_rows(held.clone(), |rows| add_rows(&mut table.lock(), rows, fresh_state))?;
        saved.read_admission(held, |counts| {
            on(&mut table.lock(), |table| table.restore_admission_counts(counts))
        })?;
        let mut table = table.into_inner();
        if takes_deltas {
            table.mark_saved();
        }
        Ok(table)
    }
}

/// A table that is about to be filled.
struct Empty<'a> {
    table: Table,
    saved: SavedTable<'a>,
    /// Whether the saved state is that of another rule.
    fresh_state: bool,
    /// Whether the table will equal what was saved.
    takes_deltas: bool,
}

/// Checks that `saved` are the fields of `table`. Only usage may come or go with a life-cycle option.
pub(super) fn check_fields(table: &Table, saved: &[Field]) -> Result {
    let describe = |fields: &[Field]| -> Vec<_> {
        let fields = fields.iter().filter(|field| !field.name.starts_with("usage."));
        fields.map(|field| format!("{} {:?}[{}]", field.name, field.dtype, field.width)).collect()
    };
    let (mut saved, mut own) = (describe(saved), describe(&table.layout().fields));
    saved.sort();
    own.sort();
    if saved == own {
        return Ok(());
    }
    let reason =
        format!("its rows were saved with {}, but have {}", saved.join(", "), own.join(", "));
    Err(Error::mismatch(table.name(), reason))
}

/// Checks that `rows` rows are within the limit of `table`, since a load evicts none.
pub(super) fn check_limit(table: &Table, rows: u64) -> Result {
    let Some(limit) = table.row_limit().filter(|&limit| rows > limit as u64) else { return Ok(()) };
    Err(Error::mismatch(table.name(), format!("there are {rows} rows, but its limit is {limit}")))
}

/// Adds `rows`, whose keys must be new to `table`, without the fields that it does not keep.
/// With `fresh_state` it keeps only their weights and usage.
pub(super) fn add_rows(table: &mut Table, rows: &Records, fresh_state: bool) -> Result {
    let (fields, before) = (&table.layout().fields, table.len());
    let is_kept =
        |name: &str| !(fresh_state && is_state(name)) && fields.iter().any(|own| own.name == name);
    let kept = || rows.columns().filter(|(field, _)| is_kept(&field.name));
    let narrowed = (kept().count() < rows.fields().len()).then(|| {
        let mut all = Records::zeroed(Vec::from_iter(kept().map(|(f, _)| f.clone())), rows.keys());
        all.columns_mut().zip(kept()).for_each(|((_, to), (_, from))| to.copy_from_slice(from));
        all
    });
    on(table, |table| table.restore(narrowed.as_ref().unwrap_or(rows)))?;
    if table.len() != before + rows.len() {
        return Err(Error::mismatch(table.name(), "what was saved has a key twice"));
    }
    Ok(())
}
