//! How a model is spread over ranks, and how a tensor's pieces fit together again.

use serde::{Deserialize, Serialize};

use crate::Result;

/// Ranks arranged as data × pipeline × tensor: rank `(d * pipeline + stage) * tensor + m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Mesh {
    data: usize,
    pipeline: usize,
    tensor: usize,
}

/// An axis of a [`Mesh`] over which a tensor can be split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MeshAxis {
    /// Over the data-parallel ranks, as an embedding table is.
    Data,
    /// Over the tensor-parallel ranks.
    Tensor,
}

impl Mesh {
    /// So many data-parallel ranks, which include those that shard the optimizer or parameters.
    pub fn data(degree: usize) -> Self {
        Self { data: degree, pipeline: 1, tensor: 1 }
    }

    /// Sets the number of pipeline stages.
    pub fn pipeline(self, degree: usize) -> Self {
        Self { pipeline: degree, ..self }
    }

    /// Sets the number of tensor-parallel ranks.
    pub fn tensor(self, degree: usize) -> Self {
        Self { tensor: degree, ..self }
    }

    pub(crate) fn is_data_parallel(self) -> bool {
        (self.pipeline, self.tensor) == (1, 1)
    }

    pub(crate) fn check(self, ranks: usize) -> Result<()> {
        let Self { data, pipeline, tensor } = self;
        if data.saturating_mul(pipeline).saturating_mul(tensor) == ranks {
            return Ok(());
        }
        Err(invalid!("a mesh of {data} × {pipeline} × {tensor} does not fit {ranks} ranks"))
    }

    /// The attribute of a tensor on `rank` that has, for each of its axes, this split.
    pub(crate) fn attribute(
        self,
        rank: usize,
        splits: impl Iterator<Item = Option<MeshAxis>>,
    ) -> Attribute {
        let stage = rank / self.tensor % self.pipeline;
        let row = |d| (0..self.tensor).map(move |m| (d * self.pipeline + stage) * self.tensor + m);
        let axis = |split| match split {
            None => -1,
            Some(MeshAxis::Data) => 0,
            Some(MeshAxis::Tensor) => 1,
        };
        Attribute {
            process_shape: vec![self.data, self.tensor],
            process_group: (0..self.data).flat_map(row).collect(),
            dims_mapping: splits.map(axis).collect(),
        }
    }
}

/// Where a tensor's pieces are, in Paddle's terms.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Attribute {
    /// The shape of one pipeline stage's mesh.
    pub(crate) process_shape: Vec<usize>,
    /// Its ranks, row-major.
    pub(crate) process_group: Vec<usize>,
    /// For each axis of the tensor, the mesh axis that splits it, or -1.
    pub(crate) dims_mapping: Vec<i64>,
}

/// An axis of a tensor that is cut in `parts`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    pub(crate) axis: usize,
    pub(crate) parts: usize,
}

impl Attribute {
    /// The cuts, and the places in `process_group` of one copy of each piece, row-major over the cuts.
    pub(crate) fn pieces(&self, axes: usize) -> Result<(Vec<Cut>, Vec<usize>), String> {
        let Self { process_shape: shape, dims_mapping: mapping, .. } = self;
        let ranks = self.process_group.len();
        if ranks == 0 || shape.iter().copied().try_fold(1, usize::checked_mul) != Some(ranks) {
            return Err(format!("process_shape {shape:?} does not fit {ranks} ranks"));
        }
        let unfit =
            || format!("dims_mapping {mapping:?} does not fit {axes} axes on a mesh of {shape:?}");
        if mapping.len() != axes {
            return Err(unfit());
        }
        let (mut cuts, mut places, mut used) = (Vec::new(), vec![0], Vec::new());
        for (axis, &mapped) in mapping.iter().enumerate().filter(|&(_, &mapped)| mapped != -1) {
            let is_free = |at: &usize| *at < shape.len() && !used.contains(at);
            let mapped = usize::try_from(mapped).ok().filter(is_free).ok_or_else(unfit)?;
            used.push(mapped);
            let (parts, stride) = (shape[mapped], shape[mapped + 1..].iter().product::<usize>());
            if parts > 1 {
                cuts.push(Cut { axis, parts });
                let row = |place| (0..parts).map(move |part| place + part * stride);
                places = places.into_iter().flat_map(row).collect();
            }
        }
        Ok((cuts, places))
    }
}

/// Joins pieces that are row-major over `cuts`, with `concatenate` along one axis at a time.
pub(crate) fn join<T, E>(
    cuts: &[Cut],
    mut pieces: Vec<T>,
    concatenate: impl Fn(&[T], usize) -> Result<T, E>,
) -> Result<T, E> {
    for cut in cuts.iter().rev() {
        let rows = pieces.chunks(cut.parts).map(|row| concatenate(row, cut.axis));
        pieces = rows.collect::<Result<_, _>>()?;
    }
    Ok(pieces.swap_remove(0))
}
