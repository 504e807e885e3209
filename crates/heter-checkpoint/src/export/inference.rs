//! [`save_for_auto_inference`]: each rank exports its pieces of a distributed model.

use std::path::Path;

use heter_comm::Group;
use serde::Serialize;

use super::prefix::{Format, Prefix};
use super::publish::{Exported, publish};
use crate::disk::Disk;
use crate::json::Metadata;
use crate::mesh::Attribute;
use crate::ranks::agree;
use crate::{Mesh, MeshAxis, Result, Tensor, TensorInfo};

/// Where a model that shards its parameters over the data-parallel ranks puts them together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Staging {
    /// Where its shards live.
    Device,
    /// In host memory, which leaves the device's alone.
    Host,
}

/// A model that is spread over a mesh of ranks.
pub trait DistModel {
    /// The arrangement of the ranks.
    fn mesh(&self) -> Mesh;

    /// This rank's parameters, under their names in the unsplit model.
    ///
    /// All ranks call it together, so it may communicate.
    fn parameters(&mut self, staging: Staging) -> Result<Vec<Parameter>>;
}

/// One rank's piece of a parameter.
#[derive(Clone, Debug)]
#[must_use]
pub struct Parameter {
    name: String,
    tensor: Tensor,
    splits: Vec<(usize, MeshAxis)>,
}

impl Parameter {
    /// A parameter that each rank of its pipeline stage holds whole.
    pub fn new(name: impl Into<String>, tensor: Tensor) -> Self {
        Self { name: name.into(), tensor, splits: Vec::new() }
    }

    /// Says that it is a slice of the whole along `axis`. Slices follow each other as the ranks
    /// along `over` do, and may differ in length.
    pub fn split(mut self, axis: usize, over: MeshAxis) -> Self {
        self.splits.push((axis, over));
        self
    }

    fn describe(&self, mesh: Mesh, rank: usize) -> Result<(TensorInfo, Attribute)> {
        let Self { name, tensor, splits } = self;
        let axes = tensor.shape().len();
        let over = |axis| splits.iter().find(|split| split.0 == axis).map(|split| split.1);
        let attribute = mesh.attribute(rank, (0..axes).map(over));
        if (0..axes).filter_map(over).count() != splits.len() || attribute.pieces(axes).is_err() {
            return Err(invalid!(
                "parameter '{name}' has {axes} axes and cannot be split as {splits:?}"
            ));
        }
        Ok((TensorInfo::of(name, tensor), attribute))
    }
}

/// A [`DistModel`] whose pieces are in host memory already.
#[derive(Clone, Debug)]
pub struct Pieces {
    mesh: Mesh,
    parameters: Vec<Parameter>,
}

impl Pieces {
    /// This rank's `parameters` on `mesh`.
    pub fn new(mesh: Mesh, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        Self { mesh, parameters: parameters.into_iter().collect() }
    }
}

impl DistModel for Pieces {
    fn mesh(&self) -> Mesh {
        self.mesh
    }

    fn parameters(&mut self, _: Staging) -> Result<Vec<Parameter>> {
        Ok(self.parameters.clone())
    }
}

/// The options of [`save_for_auto_inference`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct InferenceOptions {
    cvt2cpu: bool,
    format: Format,
    overwrite: bool,
    metadata: Metadata,
}

impl InferenceOptions {
    /// Safetensors, gathered on the device.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has a model whose parameters are sharded gather them in host memory: [`Staging::Host`].
    pub fn cvt2cpu(mut self, cvt2cpu: bool) -> Self {
        self.cvt2cpu = cvt2cpu;
        self
    }

    /// Sets the file format.
    pub fn format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    /// As [`ExportOptions::overwrite`](crate::ExportOptions::overwrite). The first rank's counts.
    pub fn overwrite(mut self, overwrite: bool) -> Self {
        self.overwrite = overwrite;
        self
    }

    /// Stores a value in the export's manifest. The first rank's values count.
    pub fn metadata(mut self, name: &str, value: &impl Serialize) -> Result<Self> {
        self.metadata.set(name, value)?;
        Ok(self)
    }
}

/// Writes each rank's pieces of `dist_model`, with the attributes by which [`Export`](crate::Export)
/// or Paddle's auto-parallel loader merges them. All ranks of `group` call it.
///
/// Files are named `<path_prefix>_dist<rank>`. A prefix that ends in a separator is a folder, in
/// which they are named `saved_parameters_dist<rank>`. All ranks must see the same folder.
///
/// # Errors
/// On all ranks if one fails, or if their pieces do not fit together. An earlier export at the
/// prefix is then still whole, or replaced whole.
pub fn save_for_auto_inference(
    path_prefix: impl AsRef<Path>,
    dist_model: &mut impl DistModel,
    options: &InferenceOptions,
    group: &Group,
) -> Result<Exported> {
    let mesh = dist_model.mesh();
    let settings = format!("{mesh:?}\nformat: {:?}\ncvt2cpu: {}", options.format, options.cvt2cpu);
    group.check_same("the export's settings", &settings)?;
    mesh.check(group.size())?;
    let prefix =
        agree(group, "name the export", Prefix::new(path_prefix.as_ref(), options.format))?;
    let InferenceOptions { metadata, overwrite, .. } = options;
    publish(&Disk::default(), group, &prefix, group.size(), metadata, *overwrite, |export| {
        let parameters =
            dist_model.parameters(if options.cvt2cpu { Staging::Host } else { Staging::Device });
        let parameters = agree(group, "gather the parameters", parameters)?;
        let rank = group.position();
        let described = parameters.iter().map(|parameter| parameter.describe(mesh, rank));
        let mut file = export.start_rank(rank, &described.collect::<Result<Vec<_>>>()?)?;
        file.append_all(parameters.iter().map(|parameter| &parameter.tensor))?;
        export.finish_rank(file)
    })
}
