//! CTR tables to and from the text files of Paddle's parameter server.

use std::collections::HashSet;
use std::path::Path;

use heter_checkpoint::internal::{read_records, write_records};
use heter_checkpoint::paddle::{Layout, Rule, TextFormat};
use heter_store::internal::Clock;
use heter_store::{Selection, Table};
use heter_table::Records;

use super::file_error;
use super::load::check_limit;
use crate::HeterPs;
use crate::error::{Error, Result};

const BLOCK_ROWS: usize = 4096;
/// The day of an imported table. Rows count their unseen days back from it, so it is far from zero.
const IMPORT_DAY: u32 = 100_000;

/// The options of [`HeterPs::export_paddle`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TextExport {
    layout: Layout,
    shards: usize,
    selection: Option<Selection>,
}

impl TextExport {
    /// All rows, in 1,000 files, as is Paddle's default.
    pub fn new(layout: Layout) -> Self {
        Self { layout, shards: 1000, selection: None }
    }

    /// The number of files, which must be the `shard_num` that Paddle loads them with.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// Writes only the rows that [`HeterPs::select`] gives, as Paddle's base and delta saves do.
    pub fn selection(self, selection: Selection) -> Self {
        Self { selection: Some(selection), ..self }
    }
}

impl HeterPs {
    /// Replaces the contents of `tables` with the text table at `path`. They hold CTR rows under
    /// one of Paddle's optimizers. [`Layout::Dymf`] may mix vector widths: each row then goes to
    /// the table of its dim. Otherwise name one table.
    ///
    /// # Errors
    /// With the file and line, if a row is malformed, repeated or of a width that no table has. The
    /// tables are then untouched.
    pub fn import_paddle(&self, tables: &[&str], path: impl AsRef<Path>, layout: Layout) -> Result {
        Self::replace(
            &[self],
            self.read_text(tables, path.as_ref(), layout).map(|all| vec![all]),
            None,
        )
    }

    /// Writes the rows that this process holds of `tables` as one text table in the new folder
    /// `path`, which Paddle expects to be named after the table's id, as in `model/000`.
    ///
    /// # Errors
    /// Unless the tables are as [`import_paddle`](Self::import_paddle) needs them, and no key is in
    /// two of them. The folder is then not made.
    pub fn export_paddle(
        &self,
        tables: &[&str],
        path: impl AsRef<Path>,
        options: &TextExport,
    ) -> Result {
        let mut numbers = tables
            .iter()
            .map(|name| self.tables.names().number(name))
            .collect::<Result<Vec<_>, _>>()?;
        numbers.sort_unstable();
        numbers.dedup();
        let tables: Vec<_> =
            numbers.into_iter().map(|number| self.tables.locks()[number].read()).collect();
        let mut writer = text_format(tables.iter().map(|table| &**table), options.layout)?
            .create(path, options.shards)?;
        let mut seen = HashSet::new();
        for table in &tables {
            let (name, error) = (table.name(), |cause| Error::table(table.name(), cause));
            let parts = if options.selection.is_some() { 1 } else { table.parts() };
            for part in 0..parts {
                let keys =
                    options.selection.map_or_else(|| table.keys_of(part), |s| table.select(s));
                let keys = keys.map_err(error)?;
                if let Some(key) = keys.iter().find(|&&key| tables.len() > 1 && !seen.insert(key)) {
                    let reason = format!(
                        "a text table has one row for a key, but {key} is in '{name}' and in another"
                    );
                    return Err(Error::option("tables", reason));
                }
                for keys in keys.chunks(BLOCK_ROWS) {
                    let block = table.read_rows(keys).map_err(error)?;
                    write_records(&mut writer, &block, table.clock().day)?;
                }
            }
        }
        Ok(writer.finish()?)
    }

    fn read_text(&self, names: &[&str], path: &Path, layout: Layout) -> Result<Vec<Table>> {
        let start = |name: &&str| {
            let mut table = self.replacement(name, self.read(name, |table| Ok(table.seed()))?)?;
            table.set_clock(Clock { day: IMPORT_DAY, ..Clock::default() });
            Ok(table)
        };
        let mut tables = names.iter().map(start).collect::<Result<Vec<_>>>()?;
        let (format, held) = (text_format(tables.iter(), layout)?, self.share().held);
        let blocks =
            tables.iter().map(|table| Records::new(table.layout().fields.clone())).collect();
        let counts = read_records(format, path, held, IMPORT_DAY, blocks, |at, block| {
            tables[at].restore(block).map_err(|cause| file_error(tables[at].name(), cause))
        })?;
        tables.iter().zip(counts).try_for_each(|(table, rows)| check_limit(table, rows))?;
        Ok(tables)
    }
}

/// The format of one text table that holds the rows of all `tables`.
fn text_format<'a>(tables: impl Iterator<Item = &'a Table>, layout: Layout) -> Result<TextFormat> {
    let mut shapes: Vec<(Rule, usize)> = Vec::new();
    for table in tables {
        let own = table.layout();
        let name = own.optimizer.name();
        let is_ctr = own.ctr.as_ref().is_some_and(|(_, scalar)| scalar.name() == name);
        let Some(rule) = name.parse().ok().filter(|rule: &Rule| is_ctr && rule.name() == name)
        else {
            let reason = format!(
                "a text table needs CTR rows under one paddle-* optimizer, and '{}' has others",
                table.name()
            );
            return Err(Error::option("tables", reason));
        };
        let clashes = |&(other, dim): &_| layout != Layout::Dymf || other != rule || dim == own.dim;
        if shapes.iter().any(clashes) {
            let reason = "several tables make one text table only in the dymf layout, with one optimizer and different dims";
            return Err(Error::option("tables", reason));
        }
        shapes.push((rule, own.dim));
    }
    let &(rule, dim) =
        shapes.first().ok_or_else(|| Error::option("tables", "name at least one"))?;
    Ok(TextFormat::new(layout, rule, dim)?)
}
