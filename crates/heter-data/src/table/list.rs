//! Lists that are written in one cell.

use super::row::{LIST_SEPARATOR, trim};

/// What parts the items of the cells that have no brackets: spaces only if nothing else does.
pub(super) fn separator<'a>(cells: impl Iterator<Item = &'a [u8]> + Clone) -> char {
    let plain = cells.filter(|cell| bracketed(cell).is_none());
    let occurs = |byte: &u8| plain.clone().any(|cell| cell.contains(byte));
    // Hive writes the first. An item is likelier to hold a later one than an earlier one.
    b"\x02|;,^ ".iter().copied().find(occurs).map_or('|', char::from)
}

fn bracketed(cell: &[u8]) -> Option<&[u8]> {
    match cell {
        [b'[', inside @ .., b']'] | [b'{', inside @ .., b'}'] | [b'(', inside @ .., b')'] => {
            // A first item like `(none)` closes its own bracket.
            (cell[0] == b'[' || !inside.contains(&cell[cell.len() - 1])).then_some(inside)
        }
        _ => None,
    }
}

/// Replaces `list` by the items of `cell`, with [`LIST_SEPARATOR`] between them. In brackets they
/// are as JSON, Python, NumPy or PostgreSQL write them.
pub(super) fn split(cell: &[u8], separator: char, list: &mut Vec<u8>) {
    list.clear();
    // Words in round brackets, like MovieLens' `(no genres listed)`, are one item.
    let inside = bracketed(cell).filter(|inside| cell[0] != b'(' || inside.contains(&b','));
    let mut rest = trim(inside.unwrap_or(cell));
    let has_commas = inside.is_some_and(|inside| inside.contains(&b','));
    while !rest.is_empty() {
        let quoted = inside.and_then(|_| quoted(rest, list));
        let after = &rest[quoted.unwrap_or(0)..];
        // NumPy puts no comma between strings, which may hold some.
        let is_spaced = quoted.is_some() && matches!(trim(after), [b'"' | b'\'', ..]);
        let end = match (inside, has_commas && !is_spaced) {
            (Some(_), false) => after.iter().position(u8::is_ascii_whitespace),
            (Some(_), true) => after.iter().position(|&byte| byte == b','),
            (None, _) => after.iter().position(|&byte| byte == separator as u8),
        };
        let end = end.unwrap_or(after.len());
        let item = after[..end].iter().filter(|byte| inside.is_none() || !b"[]".contains(byte));
        list.extend(item);
        rest = trim(after.get(end + 1..).unwrap_or_default());
        list.extend((!rest.is_empty()).then_some(LIST_SEPARATOR));
    }
}

/// Appends what the quotes at the start of `text` hold, and returns how far they reach.
fn quoted(text: &[u8], list: &mut Vec<u8>) -> Option<usize> {
    let quote @ (b'"' | b'\'') = *text.first()? else { return None };
    let mut end = 1;
    while *text.get(end)? != quote {
        end += if text[end] == b'\\' { 2 } else { 1 };
    }
    match serde_json::from_slice::<String>(&text[..=end]) {
        Ok(item) => list.extend_from_slice(item.as_bytes()),
        Err(_) => {
            let escapes_quote = |at: &usize| text[*at] == b'\\' && text[at + 1] == quote;
            list.extend((1..end).filter(|at| !escapes_quote(at)).map(|at| text[at]));
        }
    }
    Some(end + 1)
}
