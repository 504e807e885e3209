//! A checkpoint's table as lookups see it: without the state that training needs.

use std::collections::HashSet;

use heter_table::{Dtype, Records};

use crate::manifest::field;
use crate::reader::OwnFolder;
use crate::{ALL_HASHES, CheckpointId, Error, Result, SavedTable, Section};

/// What a CTR table's lookup gives before the vector.
const CTR_HEAD: [&str; 3] = [field::SHOW, field::CLICK, field::SCALAR_WEIGHTS];

/// A table as lookups see it.
pub struct LookupView<'a> {
    /// The table itself.
    pub table: SavedTable<'a>,
    /// The fields that a lookup joins, with their widths.
    fields: Vec<(&'static str, usize)>,
    /// The width of what a lookup gives.
    pub dim: usize,
}

/// One block of a table's history.
pub enum RowChange<'a> {
    /// These keys have these rows from now on.
    Put(&'a [u64], &'a [f32]),
    /// These keys have none.
    Remove(&'a [u64]),
}

impl<'a> LookupView<'a> {
    /// The view of `table`, if it has weights.
    pub fn new(table: SavedTable<'a>) -> Result<Self> {
        let field = |name| {
            let field = table.fields().iter().find(|field| field.name == name)?;
            (field.dtype == Dtype::F32).then_some((name, field.width))
        };
        let weights = field(field::WEIGHTS).filter(|field| field.1 > 0).ok_or_else(|| {
            invalid!("table '{}' has no F32 field 'weights' to export", table.name())
        })?;
        let mut fields =
            CTR_HEAD.into_iter().map(field).collect::<Option<Vec<_>>>().unwrap_or_default();
        fields.push(weights);
        Ok(Self { table, dim: fields.iter().map(|field| field.1).sum(), fields })
    }

    /// Whether a row starts with a CTR table's counts.
    pub(super) fn has_counts(&self) -> bool {
        self.fields.len() > 1
    }

    /// The rows of `block`, which are put together in `spare` if they have several fields.
    pub(super) fn join<'b>(&self, block: &'b Records, spare: &'b mut Vec<f32>) -> &'b [f32] {
        let column = |&(name, width): &(&str, usize)| Some((block.floats(name)?, width));
        let columns: Vec<_> = self.fields.iter().filter_map(column).collect();
        if let [(weights, _)] = columns[..] {
            return weights;
        }
        spare.clear();
        for row in 0..block.len() {
            for (values, width) in &columns {
                spare.extend_from_slice(&values[row * width..][..*width]);
            }
        }
        spare
    }

    /// The checkpoint and its bases after `since`, or else all of them, newest first.
    fn links(&self, since: Option<&CheckpointId>) -> &'a [OwnFolder] {
        let chain = &self.table.checkpoint.chain;
        let newer = chain.iter().take_while(|link| Some(&link.manifest.checkpoint) != since);
        &chain[..newer.count()]
    }

    /// The most rows that the table has had in the checkpoint or any of its bases.
    pub fn most_rows(&self) -> usize {
        let tables =
            self.links(None).iter().filter_map(|own| own.manifest.table(self.table.name()));
        tables.map(|table| table.rows as usize).max().unwrap_or(0)
    }

    /// The rows and removals that [`read_changes`](Self::read_changes) gives.
    pub fn changes(&self, since: &CheckpointId) -> usize {
        let links = self.links(Some(since)).iter();
        let entries = links.filter_map(|own| own.manifest.table(self.table.name()));
        let stored = entries.flat_map(|entry| {
            [Section::Rows, Section::Removed]
                .map(|own| SavedTable { entry, ..self.table }.stored(own))
        });
        stored.fold(0, u64::saturating_add) as usize
    }

    /// Hands `take` all that has happened to the rows `since` one of the checkpoint's bases, or else
    /// from the start. Older changes come first; the blocks of one come from several threads.
    pub fn read_changes<E: From<Error> + Send>(
        &self,
        since: Option<&CheckpointId>,
        take: impl Fn(RowChange) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let (table, none, threads) = (&self.table, HashSet::new(), self.table.checkpoint.threads);
        for link in self.links(since).iter().rev() {
            table.read_section(link, Section::Removed, &ALL_HASHES, &none, threads, |block| {
                take(RowChange::Remove(block.keys()))
            })?;
            table.read_section(link, Section::Rows, &ALL_HASHES, &none, threads, |block| {
                take(RowChange::Put(block.keys(), self.join(block, &mut Vec::new())))
            })?;
        }
        Ok(())
    }
}
