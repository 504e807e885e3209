#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

#[cfg(target_endian = "big")]
compile_error!("files hold numbers as they lie in memory, which must be little-endian");

#[macro_use]
mod error;

mod disk;
mod draft;
mod export;
mod folder;
mod gather;
mod header;
mod json;
mod lineage;
mod manifest;
mod mesh;
mod open_file;
pub mod paddle;
mod ranks;
mod reader;
mod reports;
mod row_files;
mod saved_table;
mod scratch;
mod shard;
mod source;
mod state_dict;
mod tensor;
mod tensor_file;
mod workers;
mod writer;

pub use draft::{Draft, TableDraft};
pub use error::Error;
use error::Result;
pub use export::{
    DistModel, Export, ExportDtype, ExportOptions, Exported, ExportedTable, Format,
    InferenceOptions, Parameter, Pieces, Staging, save_for_auto_inference,
};
pub use gather::{ByteSize, SaveOptions, StateType, save};
pub use json::FORMAT_VERSION;
pub use lineage::Lineage;
pub use manifest::{CheckpointId, Section};
pub use mesh::{Mesh, MeshAxis};
pub use reader::Checkpoint;
pub use saved_table::{ALL_HASHES, SavedTable};
pub use source::Source;
pub use state_dict::{StateDict, load};
pub use tensor::{Element, ElementType, Tensor, TensorInfo};
pub use writer::{Saved, Writer};

/// How the name of a dense tensor starts if it is optimizer state, which an export leaves out.
pub const OPTIMIZER_PREFIX: &str = "optimizer.";

/// Serves the sibling crates and their tests only, and may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::disk::{Change, Interceptor};
    pub use crate::error::reserve;
    pub use crate::export::newest::stamp;
    pub use crate::export::view::{LookupView, RowChange};
    pub use crate::json::to_json;
    pub use crate::paddle::text_records::{read_records, write_records};
    pub use crate::row_files::RowFiles;
    pub use crate::scratch::Scratch;
}
