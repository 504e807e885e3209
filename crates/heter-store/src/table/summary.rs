//! A table at a glance.

use std::fmt;

use super::Table;
use crate::error::Result;
use crate::rows::{Memory, Rows};

/// Rows in a summary, and the values of each that its text shows.
const SHOWN_ROWS: usize = 5;
const SHOWN_VALUES: usize = 8;

/// A table's size, the health of its index, and a few rows. It displays as a short report.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// The table's name.
    pub name: String,
    /// The number of rows.
    pub rows: usize,
    /// How many of them are in the device tier of a pass.
    pub pass_rows: usize,
    /// The keys that are counted and wait for admission.
    pub waiting_keys: usize,
    /// The share of the index's slots that hold a key. Of several tiers, this and the probes are
    /// those of the first.
    pub load: f64,
    /// The buckets that finding a key reads, on average.
    pub mean_probe: f64,
    /// The buckets that finding a key reads, at most.
    pub longest_probe: usize,
    /// Where the bytes lie.
    pub memory: Memory,
    /// The lowest keys, each with what a pull gives for it.
    pub samples: Vec<(u64, Vec<f32>)>,
}

impl Table {
    /// Measures the table, which takes about as long as looking up every key.
    ///
    /// # Errors
    /// If a device fails.
    pub fn summary(&self) -> Result<Summary> {
        let mut keys = Vec::new();
        for part in 0..self.rows.home.index_parts() {
            keys.extend(self.rows.home.listed(part)?.keys);
            if keys.len() > SHOWN_ROWS {
                keys.select_nth_unstable(SHOWN_ROWS);
                keys.truncate(SHOWN_ROWS);
            }
        }
        keys.sort_unstable();
        let mut values = vec![0.0; keys.len() * self.width()];
        self.lookup(&keys, None, &mut values)?;
        let (probes, indexed) = (self.rows.home.engine.probes()?, self.rows.home.engine.count());
        Ok(Summary {
            name: self.name().to_owned(),
            rows: self.len(),
            pass_rows: self.pass_rows(),
            waiting_keys: self.admission.len(),
            load: indexed as f64 / probes.slots.max(1) as f64,
            mean_probe: probes.total as f64 / indexed.max(1) as f64,
            longest_probe: probes.longest,
            memory: self.memory(),
            samples: keys.into_iter().zip(values.chunks(self.width()).map(Vec::from)).collect(),
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, rows, pass_rows, waiting_keys, load, mean_probe, longest_probe, .. } =
            self;
        let Memory { host_bytes, device_bytes, file_bytes, index_bytes } = self.memory;
        let name = name.escape_debug();
        writeln!(
            f,
            "table '{name}': {rows} rows, {pass_rows} in a pass, {waiting_keys} keys waiting"
        )?;
        writeln!(
            f,
            "index: load {load:.2}, probes {mean_probe:.2} on average, {longest_probe} at most"
        )?;
        write!(f, "bytes: {host_bytes} host, {device_bytes} device, {file_bytes} file")?;
        write!(f, " ({index_bytes} of them index)")?;
        self.samples.iter().try_for_each(|(key, row)| {
            let more = if row.len() > SHOWN_VALUES { " …" } else { "" };
            write!(f, "\n{key}: {:?}{more}", &row[..row.len().min(SHOWN_VALUES)])
        })
    }
}
