//! The lines of a text table to and from [`Records`] with the fields of CTR rows.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::Path;

use bytemuck::cast_slice;
use heter_table::{Records, owner_hash};

use super::{TextFormat, TextRow, TextWriter};
use crate::Result;
use crate::error::reserve_keys;
use crate::manifest::field::*;

const BLOCK_ROWS: usize = 4096;

/// Hands `take` the rows at `path` with an owner hash in `held`, a block at a time, and gives the
/// number of rows in the files for each of `blocks`.
///
/// A row goes to the one of the empty `blocks` that has its width, and `take` gets that one's
/// position. Unseen days count back from `today`.
pub fn read_records(
    format: TextFormat,
    path: &Path,
    held: RangeInclusive<u64>,
    today: u32,
    mut blocks: Vec<Records>,
    mut take: impl FnMut(usize, &Records) -> Result<()>,
) -> Result<Vec<u64>> {
    let (mut counts, mut seen) = (vec![0; blocks.len()], HashSet::new());
    format.read(path, |row| {
        let Some(at) = blocks.iter().position(|block| dim(block) == row.dim) else {
            return Err(invalid!("no table has dim {}, the width of this row", row.dim));
        };
        counts[at] += 1;
        if !held.contains(&owner_hash(row.key)) {
            return Ok(());
        }
        reserve_keys(&mut seen, 1)?;
        if !seen.insert(row.key) {
            return Err(invalid!("key {} has had a row already", row.key));
        }
        append(&mut blocks[at], row, today);
        if blocks[at].len() == BLOCK_ROWS {
            take(at, &blocks[at])?;
            blocks[at].resize(0);
        }
        Ok(())
    })?;
    blocks.iter().enumerate().try_for_each(|(at, block)| take(at, block)).map(|()| counts)
}

fn dim(block: &Records) -> usize {
    block.fields().iter().find(|field| field.name == WEIGHTS).map_or(0, |field| field.width)
}

fn append(block: &mut Records, row: &TextRow, today: u32) {
    let at = block.len();
    block.resize(at + 1);
    block.keys_mut()[at] = row.key;
    // Paddle's rules declare their state in the order of its columns.
    let (mut scalar_state, mut vector_state) = (row.scalar_state.iter(), row.vector_state.iter());
    for (field, words) in block.columns_mut() {
        let to = &mut words[at * field.words()..];
        let mut copy = |from: &mut std::slice::Iter<f32>| {
            to.iter_mut().zip(from).for_each(|(to, from)| *to = from.to_bits())
        };
        match &*field.name {
            WEIGHTS => copy(&mut row.vector.iter()),
            name if name.starts_with(SCALAR_STATE) => copy(&mut scalar_state),
            name if name.starts_with(STATE) => copy(&mut vector_state),
            DELTA_SCORE => to[0] = row.delta_score.to_bits(),
            SHOW => to[0] = row.show.to_bits(),
            CLICK => to[0] = row.click.to_bits(),
            SCALAR_WEIGHTS => to[0] = row.scalar.to_bits(),
            SLOT => to[0] = row.slot as u32,
            HAS_VECTOR => to[0] = (!row.vector.is_empty()).into(),
            DAY => to[0] = today.saturating_sub(row.unseen_days),
            _ => {}
        }
    }
}

/// Adds the rows of `block` to `writer`, with their unseen days as of `today`.
pub fn write_records(writer: &mut TextWriter, block: &Records, today: u32) -> Result<()> {
    let mut row = TextRow { dim: dim(block), ..TextRow::default() };
    for (at, &key) in block.keys().iter().enumerate() {
        let word = |name| block.words(name).map_or(0, |words| words[at]);
        let floats = |prefix: &str, exists: bool, into: &mut Vec<f32>| {
            into.clear();
            let columns = block.columns().filter(|(field, _)| field.name.starts_with(prefix));
            for (field, words) in columns.filter(|_| exists) {
                into.extend_from_slice(cast_slice(&words[at * field.width..][..field.width]));
            }
        };
        (row.key, row.slot) = (key, word(SLOT) as i32);
        row.unseen_days = today.saturating_sub(word(DAY));
        [row.delta_score, row.show, row.click, row.scalar] =
            [DELTA_SCORE, SHOW, CLICK, SCALAR_WEIGHTS].map(|name| f32::from_bits(word(name)));
        floats(SCALAR_STATE, true, &mut row.scalar_state);
        floats(WEIGHTS, word(HAS_VECTOR) != 0, &mut row.vector);
        floats(STATE, word(HAS_VECTOR) != 0, &mut row.vector_state);
        writer.write(&row)?;
    }
    Ok(())
}
