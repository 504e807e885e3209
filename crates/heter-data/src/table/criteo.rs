//! Recognising Criteo's layout: a label, 13 counts and 26 categories.

use super::TableFile;
use crate::number;
use crate::schema::{Column, Kind};
use crate::survey::Tally;

const COUNTS: usize = 13;
pub(super) const FEATURES: usize = 39;

/// The customary name of a feature: I1 to I13, then C1 to C26.
pub(super) fn name(feature: usize) -> String {
    match feature.checked_sub(COUNTS) {
        None => format!("I{}", feature + 1),
        Some(category) => format!("C{}", category + 1),
    }
}

/// The column of the first count, if the table has the layout: 1, or 0 without a label.
pub(super) fn first_count(table: &TableFile) -> Option<usize> {
    let cells = |column| table.sample().take(256).map(move |row| row.cell(column));
    let filled = |column| cells(column).filter(|cell| !cell.is_empty());
    let is_count = |column| {
        let tally = Tally::of(cells(column), None);
        tally.numbers() >= tally.text
    };
    let is_hash = |cell: &&[u8]| cell.len() == 8 || !number::parse(cell, None).is_number();
    let is_category = |c| filled(c).filter(is_hash).count() * 2 >= filled(c).count();
    [1, 0].into_iter().find(|&first| {
        let (categories, end) = (first + COUNTS, first + FEATURES);
        table.width >= end
            && (end..table.width - table.partitions.values.len())
                .all(|column| filled(column).count() == 0)
            && (first..categories).all(is_count)
            && (categories..end).all(is_category)
            && (categories..end).any(|column| filled(column).count() > 0)
    })
}

/// Gives a table Criteo's width where its rows have lost their last, empty cells to an editor. The
/// short rows are then reported, rather than taken for a table of another kind.
pub(super) fn widen(table: &mut TableFile) {
    let whole = table.first.iter().flatten().filter(|row| row.len() == FEATURES + 1).count();
    if table.header.is_none() && table.width <= FEATURES && whole * 10 > table.first.len() {
        let usual = std::mem::replace(&mut table.width, FEATURES + 1);
        if first_count(table) != Some(1) {
            table.width = usual;
        }
    }
}

/// Where each feature is: by the customary names in any order, or else by the layout.
pub(super) fn locate(table: &TableFile, columns: &[Column], forced: bool) -> Option<Vec<usize>> {
    let by_name = |feature| {
        let name = name(feature);
        columns.iter().position(|column| column.name.eq_ignore_ascii_case(&name))
    };
    (0..FEATURES).map(by_name).collect::<Option<_>>().or_else(|| {
        let fits = (forced && table.width == FEATURES + 1) || first_count(table) == Some(1);
        (fits && columns.len() > FEATURES).then(|| (1..=FEATURES).collect())
    })
}

/// Gives a feature its kind, and the keys that it has with and without a header.
pub(super) fn assign(column: &mut Column, feature: usize, tally: Tally) {
    column.key_name = name(feature).to_lowercase();
    column.kind = match feature {
        COUNTS.. => Kind::Text,
        // Some published copies scale the counts to fractions.
        _ if tally.fractional * 10 > tally.numbers() => Kind::Real,
        _ => Kind::Count,
    };
}

/// The complaint about a row of `cells` that should have a label and the features.
pub(super) fn wrong_width(cells: usize) -> String {
    let hint = match cells {
        FEATURES => " (a Criteo file without labels works with 'predict')",
        _ => "",
    };
    format!("{cells} columns, expected {}{hint}", FEATURES + 1)
}
