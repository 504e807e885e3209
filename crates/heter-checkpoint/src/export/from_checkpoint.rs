//! From a checkpoint to an export: what lookups return, without the state that training needs.

use std::path::Path;

use bytemuck::cast_slice;
use heter_comm::Group;
use heter_table::{Dtype, Records};

use super::prefix::{Format, Prefix};
use super::publish::{Exported, publish};
use super::{KEYS, WEIGHTS};
use crate::disk::{Disk, Interceptor};
use crate::manifest::field;
use crate::mesh::Attribute;
use crate::{Checkpoint, ElementType, Mesh, MeshAxis, Result, SavedTable, TensorInfo};

/// All files are open at once, and this many stay under the usual limit on descriptors.
const MAX_RANKS: usize = 512;
/// What a CTR table's lookup gives before the vector.
const CTR_HEAD: [&str; 3] = [field::SHOW, field::CLICK, field::SCALAR_WEIGHTS];

/// The options of [`Checkpoint::export`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ExportOptions {
    format: Format,
    ranks: usize,
    overwrite: bool,
    disk: Disk,
}

impl Default for ExportOptions {
    fn default() -> Self {
        Self { format: Format::default(), ranks: 1, overwrite: false, disk: Disk::default() }
    }
}

impl ExportOptions {
    /// One safetensors file.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the file format.
    pub fn format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    /// Splits each table by rows over so many files, from 1 to 512. Each has all dense tensors.
    pub fn ranks(mut self, ranks: usize) -> Self {
        self.ranks = ranks;
        self
    }

    /// Whether it may replace files that another program wrote, or an export with tensors or
    /// metadata that it lacks. By default either is refused.
    pub fn overwrite(mut self, overwrite: bool) -> Self {
        self.overwrite = overwrite;
        self
    }

    #[doc(hidden)]
    pub fn intercept(mut self, interceptor: Interceptor) -> Self {
        self.disk = Disk(Some(interceptor));
        self
    }
}

impl Checkpoint {
    /// Writes each table as `<table>.keys` (int64, the same bits) and `<table>.weights` (what a
    /// lookup returns), with the metadata and the dense tensors that are not optimizer state.
    ///
    /// Rows are streamed, so a table need not fit in memory. `path_prefix` is as for
    /// [`save_for_auto_inference`](crate::save_for_auto_inference).
    pub fn export(
        &self,
        path_prefix: impl AsRef<Path>,
        options: &ExportOptions,
    ) -> Result<Exported> {
        let ranks = options.ranks;
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(invalid!("an export has 1 to {MAX_RANKS} ranks, not {ranks}"));
        }
        let prefix = Prefix::new(path_prefix.as_ref(), options.format)?;
        // The layout follows the manifest's counts, which the sizes of the files must bear out first.
        self.fingerprint()?;
        let mut dense = self.tensors()?;
        dense.retain(|name, _| !name.starts_with(crate::OPTIMIZER_PREFIX));
        let tables = self.tables().map(LookupView::new).collect::<Result<Vec<_>>>()?;
        let (group, metadata) = (Group::alone(), &self.chain[0].manifest.metadata);
        publish(&options.disk, &group, &prefix, ranks, metadata, options.overwrite, |export| {
            let mut files = Vec::new();
            for rank in 0..ranks {
                let whole = dense
                    .iter()
                    .map(|(name, tensor)| described(TensorInfo::of(name, tensor), ranks, None));
                let split = tables.iter().flat_map(|table| table.tensors(rank, ranks));
                let mut file = export.start_rank(rank, &whole.chain(split).collect::<Vec<_>>())?;
                file.append_all(dense.values())?;
                files.push(file);
            }
            for (index, table) in tables.iter().enumerate() {
                let slot = dense.len() + 2 * index;
                table.split_rows(ranks, |rank, keys, weights| {
                    files[rank].append(slot, cast_slice(keys))?;
                    files[rank].append(slot + 1, cast_slice(weights))
                })?;
            }
            files.into_iter().try_for_each(|file| export.finish_rank(file))
        })
    }
}

fn described(info: TensorInfo, ranks: usize, rows: Option<MeshAxis>) -> (TensorInfo, Attribute) {
    let splits = (0..info.shape.len()).map(|axis| rows.filter(|_| axis == 0));
    let attribute = Mesh::data(1).tensor(ranks).attribute(0, splits);
    (info, attribute)
}

/// A table as lookups see it.
struct LookupView<'a> {
    table: SavedTable<'a>,
    /// The fields that a lookup joins, with their widths.
    fields: Vec<(&'static str, usize)>,
    dim: usize,
}

impl<'a> LookupView<'a> {
    fn new(table: SavedTable<'a>) -> Result<Self> {
        let field = |name| {
            let field = table.fields().iter().find(|field| field.name == name)?;
            (field.dtype == Dtype::F32).then_some((name, field.width))
        };
        let weights = field(field::WEIGHTS).ok_or_else(|| {
            invalid!("table '{}' has no F32 field 'weights' to export", table.name())
        })?;
        let mut fields =
            CTR_HEAD.into_iter().map(field).collect::<Option<Vec<_>>>().unwrap_or_default();
        fields.push(weights);
        Ok(Self { table, dim: fields.iter().map(|field| field.1).sum(), fields })
    }

    /// The first ranks take the rows left over, since Paddle misreads an empty first piece.
    fn rows(&self, rank: usize, ranks: usize) -> usize {
        let rows = self.table.rows() as usize;
        rows / ranks + usize::from(rank < rows % ranks)
    }

    fn tensors(&self, rank: usize, ranks: usize) -> [(TensorInfo, Attribute); 2] {
        let (name, rows) = (self.table.name(), self.rows(rank, ranks));
        let keys = TensorInfo::new(format!("{name}{KEYS}"), ElementType::I64, &[rows]);
        let weights =
            TensorInfo::new(format!("{name}{WEIGHTS}"), ElementType::F32, &[rows, self.dim]);
        [keys, weights].map(|info| described(info, ranks, Some(MeshAxis::Tensor)))
    }

    /// Hands `give` each rank's rows in turn.
    fn split_rows(
        &self,
        ranks: usize,
        mut give: impl FnMut(usize, &[u64], &[f32]) -> Result<()> + Send,
    ) -> Result<()> {
        let (mut rank, mut given, mut buffer) = (0, 0, Vec::new());
        self.table.read_in_order(|block| {
            self.join(block, &mut buffer);
            let (mut keys, mut weights) = (block.keys(), &buffer[..]);
            // The reader gives no more rows than the ranks have room for, so each turn advances.
            while !keys.is_empty() {
                if given == self.rows(rank, ranks) {
                    (rank, given) = (rank + 1, 0);
                }
                let count = keys.len().min(self.rows(rank, ranks) - given);
                give(rank, &keys[..count], &weights[..count * self.dim])?;
                (keys, weights, given) =
                    (&keys[count..], &weights[count * self.dim..], given + count);
            }
            Ok(())
        })
    }

    fn join(&self, block: &Records, into: &mut Vec<f32>) {
        let column = |&(name, width): &(&str, usize)| Some((block.floats(name)?, width));
        let columns: Vec<_> = self.fields.iter().filter_map(column).collect();
        into.clear();
        for row in 0..block.len() {
            columns.iter().for_each(|(values, width)| {
                into.extend_from_slice(&values[row * width..][..*width])
            });
        }
    }
}
