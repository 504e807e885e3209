//! Pulls, lookups and pushes, on one table or many.

use heter_store::{Absent, Pushed};

use crate::error::Result;
use crate::{HeterPs, Pull, Push};

impl HeterPs {
    /// Writes the row of each key to `out`, creating those that are unknown.
    ///
    /// # Errors
    /// If the table is unknown, `out` does not fit the keys, or the new rows do not fit the table.
    pub fn pull_sparse(&self, table: &str, keys: &[u64], out: &mut [f32]) -> Result {
        self.pull_many(&mut [Pull::new(table, keys, out)])
    }

    /// As [`Self::pull_sparse`], but changes nothing: an unknown key reads as zeros.
    ///
    /// # Errors
    /// If the table is unknown, or `out` does not fit the keys.
    pub fn lookup(&self, table: &str, keys: &[u64], out: &mut [f32]) -> Result {
        self.lookup_many(&mut [Pull::new(table, keys, out)])
    }

    /// Updates each distinct key once, on the sum of its gradients, creating unknown keys first.
    ///
    /// # Errors
    /// If the table is unknown, `grads` does not fit the keys, a sum is not finite or above 1e15,
    /// or the new rows do not fit the table. Nothing has then changed. Also if an update
    /// [overflows](crate::TableError::is_overflow): that row keeps its values, and the others are
    /// updated.
    pub fn push_sparse(&self, table: &str, keys: &[u64], grads: &[f32]) -> Result<Pushed> {
        self.push_many(&[Push::new(table, keys, grads)])
    }

    /// Several pulls, plain or pooled, side by side.
    ///
    /// # Errors
    /// As [`Self::pull_sparse`]. No table has then changed.
    pub fn pull_many(&self, pulls: &mut [Pull]) -> Result {
        Ok(self.tables.pull(pulls)?)
    }

    /// Several lookups, plain or pooled, side by side, all between the same two steps.
    ///
    /// # Errors
    /// As [`Self::lookup`].
    pub fn lookup_many(&self, pulls: &mut [Pull]) -> Result {
        Ok(self.tables.lookup(pulls)?)
    }

    /// As [`lookup_many`](Self::lookup_many), with a choice of what an unknown key reads as.
    ///
    /// # Errors
    /// As that.
    pub fn lookup_many_or(&self, absent: Absent, pulls: &mut [Pull]) -> Result {
        Ok(self.tables.lookup_or(absent, pulls)?)
    }

    /// Several pushes as one step: all are applied, or none. If a table is named more than once,
    /// each of its keys still gets one update, on the sum of all its gradients.
    ///
    /// # Errors
    /// As [`Self::push_sparse`].
    pub fn push_many(&self, pushes: &[Push]) -> Result<Pushed> {
        Ok(self.tables.push(pushes)?)
    }

    /// As [`Self::push_many`], as one step of several servers. All threads and ranks name the
    /// servers in one order.
    ///
    /// # Errors
    /// Also if a server is named twice.
    pub fn push_together(steps: &[(&Self, &[Push])]) -> Result<Pushed> {
        let steps: Vec<_> = steps.iter().map(|&(server, own)| (&server.tables, own)).collect();
        Ok(heter_step::push_together(&steps)?)
    }
}
