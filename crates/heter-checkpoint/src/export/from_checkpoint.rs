//! From a checkpoint to an export: what lookups return, without the state that training needs.

use std::path::Path;

use bytemuck::cast_slice;
use heter_comm::Group;

use super::prefix::{Format, Prefix};
use super::publish::{Exported, publish};
use super::view::LookupView;
use super::{ExportDtype, KEYS, SCALES, WEIGHTS};
use crate::disk::{Disk, Interceptor};
use crate::mesh::Attribute;
use crate::{Checkpoint, ElementType, Mesh, MeshAxis, Result, SavedTable, TensorInfo};

/// All files are open at once, and this many stay under the usual limit on descriptors.
const MAX_RANKS: usize = 512;

/// The options of [`Checkpoint::export`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ExportOptions {
    format: Format,
    dtype: ExportDtype,
    ranks: usize,
    overwrite: bool,
    disk: Disk,
}

impl Default for ExportOptions {
    fn default() -> Self {
        let (format, dtype, disk) = Default::default();
        Self { format, dtype, ranks: 1, overwrite: false, disk }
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

    /// Sets the type of the tables' weights. Dense tensors stay as they were saved, and CTR rows stay
    /// float32, since their counts need it.
    pub fn dtype(mut self, dtype: ExportDtype) -> Self {
        self.dtype = dtype;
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
    /// lookup returns), with the metadata and the dense tensors that are not optimizer state. Int8
    /// weights come with `<table>.scales`.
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
        let dense = self.inference_tensors()?;
        let tables = self.tables().map(|table| TableWriter::new(table, options.dtype));
        let tables = tables.collect::<Result<Vec<_>>>()?;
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
            let mut first_slot = dense.len();
            for table in &tables {
                let slots = first_slot..first_slot + table.tensors(0, ranks).len();
                table.split_rows(ranks, |rank, tensors| {
                    let mut parts = slots.clone().zip(tensors);
                    parts.try_for_each(|(slot, bytes)| files[rank].append(slot, bytes))
                })?;
                first_slot = slots.end;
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

/// A table on its way into the files of the ranks.
struct TableWriter<'a> {
    view: LookupView<'a>,
    dtype: ExportDtype,
}

impl<'a> TableWriter<'a> {
    fn new(table: SavedTable<'a>, dtype: ExportDtype) -> Result<Self> {
        let view = LookupView::new(table)?;
        Ok(Self { dtype: if view.has_counts() { ExportDtype::Float32 } else { dtype }, view })
    }

    /// The first ranks take the rows left over, since Paddle misreads an empty first piece.
    fn rows(&self, rank: usize, ranks: usize) -> usize {
        let rows = self.view.table.rows() as usize;
        rows / ranks + usize::from(rank < rows % ranks)
    }

    /// The keys, the weights and any scales.
    fn tensors(&self, rank: usize, ranks: usize) -> Vec<(TensorInfo, Attribute)> {
        let (name, rows) = (self.view.table.name(), self.rows(rank, ranks));
        let tensor = |suffix, element, shape: &[usize]| {
            let info = TensorInfo::new(format!("{name}{suffix}"), element, shape);
            described(info, ranks, Some(MeshAxis::Tensor))
        };
        let keys = tensor(KEYS, ElementType::I64, &[rows]);
        let weights = tensor(WEIGHTS, self.dtype.element_type(), &[rows, self.view.dim]);
        let scales = self.dtype == ExportDtype::Int8;
        let scales = scales.then(|| tensor(SCALES, ElementType::F32, &[rows]));
        [keys, weights].into_iter().chain(scales).collect()
    }

    /// Hands `give` each rank's rows in turn, as bytes of the keys, the weights and the scales.
    fn split_rows(
        &self,
        ranks: usize,
        mut give: impl FnMut(usize, [&[u8]; 3]) -> Result<()> + Send,
    ) -> Result<()> {
        let (Self { view, dtype }, mut rank, mut given) = (self, 0, 0);
        let (mut spare, mut values, mut scales) = (Vec::new(), Vec::new(), Vec::new());
        view.table.read_in_order(|block| {
            let mut rows = view.join(block, &mut spare).chunks_exact(view.dim);
            let mut rest = block.keys();
            // The reader gives no more rows than the ranks have room for, so each turn advances.
            while !rest.is_empty() {
                if given == self.rows(rank, ranks) {
                    (rank, given) = (rank + 1, 0);
                }
                let keys;
                (keys, rest) = rest.split_at(rest.len().min(self.rows(rank, ranks) - given));
                values.clear();
                scales.clear();
                for (key, row) in keys.iter().zip(&mut rows) {
                    dtype.encode(row, &mut values, &mut scales).map_err(|value| {
                        let name = view.table.name();
                        invalid!("table '{name}': key {key} has {value:e}, beyond {dtype}'s range")
                    })?;
                }
                give(rank, [cast_slice(keys), &values, cast_slice(&scales)])?;
                given += keys.len();
            }
            Ok(())
        })
    }
}
