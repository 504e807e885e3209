//! Exports for inference: for each rank a file of tensors, with attributes that say how to merge them.

mod dtype;
mod from_checkpoint;
mod inference;
mod merge;
pub(crate) mod newest;
mod prefix;
mod publish;
mod reader;
mod table;
pub(crate) mod view;

pub use dtype::ExportDtype;
pub use from_checkpoint::ExportOptions;
pub use inference::{
    DistModel, InferenceOptions, Parameter, Pieces, Staging, save_for_auto_inference,
};
pub use prefix::Format;
pub use publish::Exported;
pub use reader::Export;
pub use table::ExportedTable;

/// The note of a safetensors file that holds what Paddle puts in `.pdattr`.
const ATTRIBUTES_NOTE: &str = "dist_attr";
const KEYS: &str = ".keys";
const WEIGHTS: &str = ".weights";
/// The factor of each row of int8 weights.
const SCALES: &str = ".scales";
