//! Copies fields between records and a column that packs them into one struct a row.

use bytemuck::Pod;
use heter_table::{Column, Records, Row};

/// A field's name, and the bytes that it takes in the struct.
pub(super) type Member = (&'static str, std::ops::Range<usize>);

/// The [`Member`] called `$name` that is the field `$field` of `$struct`.
macro_rules! member {
    ($name:expr, $struct:ty, $field:ident: $type:ty) => {{
        let start = std::mem::offset_of!($struct, $field);
        ($name, start..start + size_of::<$type>())
    }};
}
pub(super) use member;

pub(super) fn read<T: Pod>(column: &Column<T>, members: &[Member], rows: &[Row], to: &mut Records) {
    for (name, bytes) in members {
        let Some(to) = to.words_mut(name).map(bytemuck::cast_slice_mut::<_, u8>) else { continue };
        column.visit(rows, |at, from| {
            let from = &bytemuck::cast_slice(from)[bytes.clone()];
            to[at * from.len()..][..from.len()].copy_from_slice(from);
        });
    }
}

pub(super) fn write<T: Pod>(
    column: &mut Column<T>,
    members: &[Member],
    rows: &[Row],
    from: &Records,
) {
    for (name, bytes) in members {
        let Some(from) = from.words(name).map(bytemuck::cast_slice::<_, u8>) else { continue };
        column.visit_mut(rows, |at, to| {
            let to = &mut bytemuck::cast_slice_mut(to)[bytes.clone()];
            to.copy_from_slice(&from[at * to.len()..][..to.len()]);
        });
    }
}
