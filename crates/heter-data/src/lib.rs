#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod advice;
mod archive;
mod batch;
mod buckets;
mod choices;
mod dataset;
mod date;
mod decode;
mod error;
mod format;
mod input;
mod key;
mod label;
mod lines;
mod name;
mod number;
mod options;
mod pipe;
mod reader;
mod schema;
mod source;
mod spool;
mod survey;
mod table;
mod text_lines;
mod tokens;
mod warnings;
mod word;

pub use batch::Batch;
pub use dataset::Dataset;
pub use date::DateOrder;
pub use decode::Encoding;
pub use error::Error;
pub use format::Format;
pub use number::DecimalMark;
pub use options::Options;
pub use reader::Reader;
pub use schema::Schema;
pub use table::{BoundColumns, Cells, Delimiter, RowEncoder};

/// The longest line that is read, in bytes.
pub const MAX_LINE_BYTES: usize = 4 << 20;

/// The most values that one example may hold.
pub const MAX_VALUES: usize = 1 << 16;

/// What the `heter-ps` command needs. It may change in any release.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "parquet")]
    pub use crate::table::is_decoding;
    pub use crate::text_lines::{TextLine, TextLines};
}
