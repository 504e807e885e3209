//! How names of columns and files are compared and listed.

/// A column's name without what spreadsheets vary: letter case, spaces, `_` and `-`. NumPy starts
/// its header with a comment sign, which goes too.
pub(crate) fn fold(name: &str) -> String {
    let name = name.strip_prefix("# ").unwrap_or(name);
    let kept = name.chars().filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-'));
    kept.flat_map(char::to_lowercase).collect()
}

/// A sort key under which `part-2` comes before `part-10`.
pub(crate) fn natural(name: &str) -> Vec<u8> {
    const DIGITS: usize = 20;
    let mut key = Vec::new();
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            key.resize(key.len() + DIGITS.saturating_sub(run.len()), b'0');
        }
        key.extend_from_slice(run);
    }
    key.push(0);
    key.extend_from_slice(name.as_bytes());
    key
}

/// Names for a message; a long list is cut short.
pub(crate) fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 48;
    let names: Vec<_> = names.into_iter().collect();
    match names.len().saturating_sub(SHOWN) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..SHOWN].join(", ")),
    }
}
