//! A table that goes on in another place.

use super::Table;
use crate::error::Result;
use crate::tiered::copy_all;

#[doc(hidden)]
impl Table {
    /// A table in this one's place that goes on where `old` is: with its rows, counts and clock.
    ///
    /// # Errors
    /// If `old` is in a pass, or its rows do not fit here. It is whole in any case.
    pub fn successor_of(&self, old: &mut Self) -> Result<Self> {
        old.between_passes("moving a table")?;
        let mut new = self.empty_twin(old.seed)?;
        new.clock = old.clock;
        new.expect(old.len())?;
        copy_all(&old.layout, &old.rows.home, |rows| new.rows.home.restore(rows, old.clock))?;
        new.restore_admission_counts(&old.admission_counts()?)?;
        old.unreported = old.take_overflow(true)?;
        (new.unreported, new.counters) = (old.unreported, old.counters());
        Ok(new)
    }

    /// Takes over the log of the table that it has succeeded, once nothing can fail any more.
    pub fn take_changes_of(&mut self, old: &mut Self) {
        self.changes = std::mem::take(&mut old.changes);
    }
}
