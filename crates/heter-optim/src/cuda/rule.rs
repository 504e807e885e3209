//! A rule's fused update, loaded on a GPU.

use heter_device::{Device, DeviceSlice, Kernel, Nvrtc, Stream};
use heter_table::internal::cuda::args::{self, Count, MAX_HYPERS, MAX_STATES, Ptr, Rows, Shape};
use heter_table::internal::cuda::args::{Kernel as _, UpdateRows};
use heter_table::internal::cuda::{check_size, launch, load};

use super::cuda_source;
use crate::error::check_length;
use crate::{Error, Optimizer};

/// The kernel of one rule on one device. Hyperparameters are its arguments, so it serves any values.
#[derive(Clone, Copy, Debug)]
pub struct DeviceRule(pub(super) &'static Kernel);

impl DeviceRule {
    /// Loads the rule of `optimizer`. One that traces to the source of a built-in rule has its PTX
    /// ready; NVRTC compiles any other, once in a process.
    ///
    /// # Errors
    /// If the rule is malformed or too large for a GPU, or needs NVRTC and that is missing.
    pub fn new(device: &Device, optimizer: &Optimizer) -> Result<Self, Error> {
        let (source, spec) = (cuda_source(optimizer)?, &optimizer.spec);
        let states = spec.per_element.len() + spec.per_row.len();
        if spec.values.len() > MAX_HYPERS as usize || states > MAX_STATES as usize {
            let reason = format!(
                "a GPU takes at most {MAX_HYPERS} hyperparameters and {MAX_STATES} pieces of state"
            );
            return Err(Error::MalformedRule { rule: spec.name.clone(), reason });
        }
        let built_in = heter_kernels::RULES.iter().find(|rule| rule.source == source);
        let ptx = || built_in.map_or_else(|| compile(&source), |r| Ok(r.ptx.into()));
        Ok(Self(load(device, &source, UpdateRows::ENTRY, ptx).map_err(heter_table::Error::from)?))
    }

    /// Queues a step of the consecutive rows of `dim` in `weights`. `state` holds the per-element
    /// pieces, each as long as the weights, and then the per-row pieces.
    ///
    /// # Errors
    /// [`Error::Length`] if a buffer does not fit the weights, or a failure of the device.
    pub fn step_rows(
        &self,
        stream: &Stream,
        optimizer: &Optimizer,
        dim: usize,
        weights: DeviceSlice<f32>,
        grads: DeviceSlice<f32>,
        state: &[DeviceSlice<f32>],
    ) -> Result<(), Error> {
        let (rows, fields) = (weights.len() / dim.max(1), optimizer.state_fields("", dim));
        check_size(rows)?;
        check_length("weights", weights.len(), rows * dim)?;
        check_length("gradients", grads.len(), weights.len())?;
        check_length("the list of state pieces", state.len(), fields.len())?;
        let pieces = state.iter().zip(&fields);
        pieces
            .clone()
            .try_for_each(|(piece, of)| check_length(&of.name, piece.len(), rows * of.width))?;

        let packed =
            |slice: &DeviceSlice<f32>, width| Rows::packed(Ptr::<f32>::new(slice.address()), width);
        let states = pieces.map(|(piece, field)| packed(piece, field.width));
        let (weights, sums) = (packed(&weights, dim), packed(&grads, dim));
        let args = arguments(
            optimizer,
            (weights, dim),
            states,
            Step {
                rows: Ptr::NULL,
                sums,
                lone: args::Lone::NONE,
                len: Count::known(rows),
                undone: args::Undone::UNCHECKED,
            },
        );
        // SAFETY: the length of each slice was checked against `rows`.
        Ok(unsafe { launch(stream, self.0, args.shape.threads(rows), &args) }
            .map_err(heter_table::Error::from)?)
    }
}

/// The rows that a step updates, and the summed gradient of each.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// Distinct row numbers. `NONE` is skipped.
    pub rows: Ptr<u32>,
    /// A sum for each.
    pub sums: Rows,
    /// The gradients that stand for some of those.
    pub lone: args::Lone,
    /// How many there are.
    pub len: Count,
    /// Where an update that overflows is noted.
    pub undone: args::Undone,
}

pub(super) fn arguments(
    optimizer: &Optimizer,
    (weights, dim): (Rows, usize),
    pieces: impl Iterator<Item = Rows>,
    Step { rows, sums, lone, len, undone }: Step,
) -> UpdateRows {
    let (mut states, mut hyper) = ([Rows::UNUSED; MAX_STATES as usize], [0.0; MAX_HYPERS as usize]);
    states.iter_mut().zip(pieces).for_each(|(to, piece)| *to = piece);
    hyper.iter_mut().zip(&optimizer.spec.values).for_each(|(to, value)| *to = *value);
    let mut in_pieces = [weights; MAX_STATES as usize + 3];
    let per_element = optimizer.spec.per_element.len();
    in_pieces[..per_element].copy_from_slice(&states[..per_element]);
    in_pieces[per_element] = sums;
    if lone.sources.address() != 0 {
        in_pieces[per_element + 1] = lone.gradients;
    }
    let shape = Shape::new(dim, &in_pieces);
    UpdateRows { rows, sums, lone, weights, states, hyper, len, shape, undone, noise: 0 }
}

fn compile(rule: &str) -> heter_device::Result<String> {
    let headers = args::headers();
    let headers: Vec<_> = headers.iter().map(|(name, text)| (*name, text.as_str())).collect();
    Nvrtc::load()?.compile("rule.cu", &args::update_program(rule), &headers, args::OPTIONS)
}
