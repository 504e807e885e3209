//! The ranks' reports on a save in the background. They pass through the checkpoint's scratch folder,
//! since steps are using the ranks' group meanwhile.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::disk::Disk;
use crate::draft::RankReport;
use crate::open_file::OpenFile;
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(5);

fn path(staging: &Path, rank: usize) -> PathBuf {
    staging.join(format!("report-{rank}.json"))
}

/// Leaves the `outcome` of this `rank` for the first.
pub(crate) fn leave(
    disk: &Disk,
    staging: &Path,
    rank: usize,
    outcome: &Result<RankReport>,
) -> Result<()> {
    let json = serde_json::to_vec(&outcome.as_ref().map_err(Error::to_string));
    let (json, path) = (json.map_err(|error| invalid!("{error}"))?, path(staging, rank));
    disk.write(path.with_extension("part"), &json)?;
    disk.rename(&path.with_extension("part"), &path)
}

/// Takes the reports of the `ranks` after the first out of the folder, each within `timeout`.
pub(crate) fn collect(
    disk: &Disk,
    staging: &Path,
    ranks: usize,
    timeout: Duration,
) -> Result<Vec<RankReport>> {
    let started = Instant::now();
    let collect = |rank| {
        let path = path(staging, rank);
        // Opening it makes a network file system ask its server.
        let file = loop {
            match OpenFile::open(path.clone()) {
                Ok(file) => break file,
                Err(_) if started.elapsed() < timeout => std::thread::sleep(POLL),
                Err(_) => {
                    return Err(invalid!(
                        "rank {rank} has not written its part of the checkpoint within {timeout:?}"
                    ));
                }
            }
        };
        let outcome: Result<RankReport, String> =
            serde_json::from_slice(&file.read_vec(0, file.bytes)?)
                .map_err(|error| damaged!(&path, "{error}"))?;
        drop(file);
        disk.remove(&path)?;
        outcome.map_err(|reason| {
            invalid!("rank {rank} could not write its part of the checkpoint: {reason}")
        })
    };
    // The folder may go only once no rank writes to it.
    Vec::from_iter((1..ranks).map(collect)).into_iter().collect()
}
