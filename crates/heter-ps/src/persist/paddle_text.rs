//! CTR tables to and from the text files of Paddle's parameter server.

use std::collections::HashSet;
use std::path::Path;

use heter_checkpoint::Error as FileError;
use heter_checkpoint::paddle::{Layout, Rule, TextFormat, TextRow, TextWriter};
use heter_store::internal::Clock;
use heter_store::{Selection, Table, field};
use heter_table::{Records, owner_hash};

use super::load::check_limit;
use crate::HeterPs;
use crate::error::{Error, Result, TableError};
use crate::server::on;

const BLOCK_ROWS: usize = 4096;
/// The day of an imported table. Rows count their unseen days back from it, so it is far from zero.
const IMPORT_DAY: u32 = 100_000;
const HEAD: [&str; 4] = [field::DELTA_SCORE, field::SHOW, field::CLICK, field::SCALAR_WEIGHTS];
const SCALAR_STATE: &str = "scalar.state.";
const VECTOR_STATE: &str = "state.";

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
        self.replace(self.read_text(tables, path.as_ref(), layout), None)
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
        let mut numbers =
            tables.iter().map(|name| self.names.number(name)).collect::<Result<Vec<_>>>()?;
        numbers.sort_unstable();
        numbers.dedup();
        let tables: Vec<_> = numbers.into_iter().map(|number| self.tables[number].read()).collect();
        let mut writer = text_format(tables.iter().map(|table| &**table), options.layout)?
            .create(path, options.shards)?;
        let mut seen = HashSet::new();
        for table in &tables {
            let mut write = |keys: Result<Vec<u64>, TableError>| {
                let keys = keys.map_err(|cause| Error::table(table.name(), cause))?;
                if tables.len() > 1
                    && let Some(key) = keys.iter().find(|&&key| !seen.insert(key))
                {
                    let reason = format!(
                        "a text table has one row for a key, but {key} is in '{}' and in another",
                        table.name()
                    );
                    return Err(Error::option("tables", reason));
                }
                write_text(table, &keys, &mut writer)
            };
            match options.selection {
                Some(selection) => write(table.select(selection))?,
                None => (0..table.parts()).try_for_each(|part| write(table.keys_of(part)))?,
            }
        }
        Ok(writer.finish()?)
    }

    fn read_text(&self, names: &[&str], path: &Path, layout: Layout) -> Result<Vec<Table>> {
        let start = |name: &&str| {
            let mut table = self.successor(name, self.read(name, |table| Ok(table.seed()))?)?;
            table.set_clock(Clock { day: IMPORT_DAY, ..Clock::default() });
            Ok(Import { block: Records::new(table.layout().fields.clone()), table, rows: 0 })
        };
        let mut imports = names.iter().map(start).collect::<Result<Vec<_>>>()?;
        let (held, mut seen) = (self.share().held, HashSet::new());
        text_format(imports.iter().map(|import| &import.table), layout)?.read(path, |row| {
            let Some(import) =
                imports.iter_mut().find(|import| import.table.layout().dim == row.dim)
            else {
                return Err(FileError::Invalid(format!(
                    "no table has dim {}, the width of this row",
                    row.dim
                )));
            };
            import.rows += 1;
            match held.contains(&owner_hash(row.key)) {
                false => Ok(()),
                true if seen.insert(row.key) => {
                    import.add(row).map_err(|error| FileError::Source(error.into()))
                }
                true => Err(FileError::Invalid(format!("key {} has had a row already", row.key))),
            }
        })?;
        imports.into_iter().map(Import::finish).collect()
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
        if shapes
            .iter()
            .any(|&(other, dim)| layout != Layout::Dymf || other != rule || dim == own.dim)
        {
            let reason = "several tables make one text table only in the dymf layout, with one optimizer and different dims";
            return Err(Error::option("tables", reason));
        }
        shapes.push((rule, own.dim));
    }
    let &(rule, dim) =
        shapes.first().ok_or_else(|| Error::option("tables", "name at least one"))?;
    Ok(TextFormat::new(layout, rule, dim)?)
}

/// A table being filled a block at a time.
struct Import {
    table: Table,
    block: Records,
    /// Its rows in the files, with those of other ranks.
    rows: u64,
}

impl Import {
    fn add(&mut self, row: &TextRow) -> Result {
        let at = self.block.len();
        self.block.resize(at + 1);
        self.block.keys_mut()[at] = row.key;
        let head = [row.delta_score, row.show, row.click, row.scalar];
        // Paddle's rules declare their state in the order of its columns.
        let (mut scalar_state, mut vector_state) =
            (row.scalar_state.iter(), row.vector_state.iter());
        for (field, words) in self.block.columns_mut() {
            let to = &mut words[at * field.words()..];
            let mut copy = |from: &mut std::slice::Iter<f32>| {
                to.iter_mut().zip(from).for_each(|(to, from)| *to = from.to_bits())
            };
            match &*field.name {
                field::WEIGHTS => copy(&mut row.vector.iter()),
                name if name.starts_with(SCALAR_STATE) => copy(&mut scalar_state),
                name if name.starts_with(VECTOR_STATE) => copy(&mut vector_state),
                field::SLOT => to[0] = row.slot as u32,
                field::HAS_VECTOR => to[0] = (!row.vector.is_empty()).into(),
                field::DAY => to[0] = IMPORT_DAY.saturating_sub(row.unseen_days),
                name => {
                    to[0] = HEAD
                        .iter()
                        .position(|&head| head == name)
                        .map_or(0, |at| head[at].to_bits())
                }
            }
        }
        if self.block.len() == BLOCK_ROWS { self.flush() } else { Ok(()) }
    }

    fn finish(mut self) -> Result<Table> {
        check_limit(&self.table, self.rows)?;
        self.flush().map(|()| self.table)
    }

    fn flush(&mut self) -> Result {
        on(&mut self.table, |table| table.restore(&self.block))?;
        self.block.resize(0);
        Ok(())
    }
}

fn write_text(table: &Table, keys: &[u64], writer: &mut TextWriter) -> Result {
    let mut row = TextRow::default();
    row.dim = table.layout().dim;
    for keys in keys.chunks(BLOCK_ROWS) {
        let block = table.read_rows(keys).map_err(|cause| Error::table(table.name(), cause))?;
        for (at, &key) in block.keys().iter().enumerate() {
            let word = |name| block.words(name).map_or(0, |words| words[at]);
            let floats = |prefix: &str, into: &mut Vec<f32>| {
                into.clear();
                for (field, words) in
                    block.columns().filter(|(field, _)| field.name.starts_with(prefix))
                {
                    into.extend(
                        words[at * field.width..][..field.width]
                            .iter()
                            .map(|&word| f32::from_bits(word)),
                    );
                }
            };
            (row.key, row.slot) = (key, word(field::SLOT) as i32);
            row.unseen_days = table.clock().day.saturating_sub(word(field::DAY));
            [row.delta_score, row.show, row.click, row.scalar] =
                HEAD.map(|name| f32::from_bits(word(name)));
            floats(SCALAR_STATE, &mut row.scalar_state);
            floats(field::WEIGHTS, &mut row.vector);
            floats(VECTOR_STATE, &mut row.vector_state);
            if word(field::HAS_VECTOR) == 0 {
                row.vector.clear();
                row.vector_state.clear();
            }
            writer.write(&row)?;
        }
    }
    Ok(())
}
