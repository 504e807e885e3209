//! Moving the optimizer's state out of the way, and back.

use std::path::Path;

use super::Table;
use crate::error::Result;
use crate::transaction::Failure;

impl Table {
    /// Moves the optimizer's state out of the way: from host memory to a file in `dir` or in the
    /// system's temporary folder, and from a GPU to pinned host memory. Pulls go on working.
    ///
    /// # Errors
    /// If the file cannot be written. The state is then where it was.
    pub fn offload(&mut self, dir: Option<&Path>) -> Result {
        Self::set_offloaded(&mut [self], true, dir).map_err(|(_, error)| error)
    }

    /// Brings offloaded state back.
    ///
    /// # Errors
    /// If the file cannot be read, or memory runs out. The state is then where it was.
    pub fn reload(&mut self) -> Result {
        Self::set_offloaded(&mut [self], false, None).map_err(|(_, error)| error)
    }

    /// Whether the next push would find the optimizer's state offloaded.
    pub fn is_offloaded(&self) -> bool {
        self.rows.engine().is_offloaded()
    }

    /// Offloads or reloads all of `tables`, or none.
    #[doc(hidden)]
    pub fn set_offloaded(
        tables: &mut [&mut Self],
        offloaded: bool,
        dir: Option<&Path>,
    ) -> Result<(), Failure> {
        let mut before = Vec::new();
        let moved = tables.iter_mut().enumerate().try_for_each(|(at, table)| {
            let name = table.name();
            let _span = if offloaded { span!("offload", name) } else { span!("reload", name) };
            if offloaded && !table.rows.home.engine.is_offloaded() {
                table.offload_dir = dir.map(Path::to_owned);
            }
            table.rows.engines_mut().try_for_each(|engine| {
                before.push(engine.is_offloaded());
                engine.set_offloaded(offloaded, dir).map_err(|error| (at, error))
            })
        });
        if moved.is_err() {
            let mut before = before.into_iter();
            for Self { rows, offload_dir, .. } in tables.iter_mut().map(|table| &mut **table) {
                for (engine, offloaded) in rows.engines_mut().zip(&mut before) {
                    // What cannot go back either is still whole where it is.
                    _ = engine.set_offloaded(offloaded, offload_dir.as_deref());
                }
            }
        }
        moved
    }
}
