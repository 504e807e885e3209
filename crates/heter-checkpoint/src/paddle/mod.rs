//! Paddle's formats: the text files of a sparse table, and the pickles of its dense tensors.

pub(crate) mod pickle_machine;
pub(crate) mod pickle_reader;
pub(crate) mod pickle_writer;
mod text_files;
pub(crate) mod text_records;
mod text_row;

pub use text_files::TextWriter;
pub use text_row::{Layout, Rule, TextFormat, TextRow};

use crate::ElementType;

/// The entry of an optimizer's state that is a dictionary of tensors itself.
const MASTER_WEIGHTS: &str = "master_weights";

/// NumPy's name for a type. It has none for bfloat16, which Paddle stores as `u2`.
fn numpy_code(element: ElementType) -> String {
    use ElementType::*;
    let kind = match element {
        Bool => 'b',
        U8 | U16 | BF16 | U32 | U64 => 'u',
        I8 | I16 | I32 | I64 => 'i',
        F16 | F32 | F64 => 'f',
    };
    format!("{kind}{}", element.bytes())
}
