//! A server that goes on in another place.

use crate::error::{Error, Result};
use crate::{Builder, HeterPs};

impl Builder {
    /// A server on this builder's devices that takes the place of `old`, which is then to be dropped.
    /// It has its tables with all their rows and counters, and may go on saving in its folders. Under
    /// ranks, all call it, with the same ranks and placement as before.
    ///
    /// # Errors
    /// If a device is missing, a pass is open, or the rows do not fit. `old` is then as it was.
    #[doc(hidden)]
    pub fn succeed(mut self, old: &HeterPs) -> Result<HeterPs> {
        let mut saves = old.saves.lock();
        saves.wait();
        let mut tables = old.tables.write_all();
        self.tables = tables.iter().map(|table| table.config().clone()).collect();
        let new = self.build()?;
        let filled =
            new.tables.write_all().into_iter().zip(&mut tables).try_for_each(|(mut to, from)| {
                *to = to.successor_of(from).map_err(|cause| Error::table(from.name(), cause))?;
                Ok::<_, Error>(())
            });
        new.tables.agree("moving the tables", filled)?;
        let pairs = new.tables.write_all().into_iter().zip(&mut tables);
        pairs.for_each(|(mut to, from)| to.take_changes_of(from));
        std::mem::swap(&mut *new.saves.lock(), &mut *saves);
        new.lineage.swap(&old.lineage);
        Ok(new)
    }
}
