//! What a server asks of the folder that it follows.

use std::collections::BTreeMap;
use std::path::Path;

use super::prefix::Prefix;
use crate::disk::names_in;
use crate::open_file::OpenFile;
use crate::{Checkpoint, CheckpointId, OPTIMIZER_PREFIX, Result, Tensor, header, manifest};

/// A number that changes when another checkpoint or export is committed at `path`. It reads no file.
pub fn stamp(path: &Path) -> Result<Option<u64>> {
    let of = |file| OpenFile::open(file).map(|file| file.fingerprint);
    if path.is_dir()
        && let Some(newest) = Checkpoint::list(path)?.pop()
    {
        // The folder's time tells of files that are still being copied into it.
        return Ok(Some(of(newest.join(manifest::FILE_NAME))? ^ of(newest)?.rotate_left(1)));
    }
    let Some(prefix) = Prefix::find(path)? else { return Ok(None) };
    let mut names = names_in(&prefix.folder)?;
    match names.contains(&prefix.manifest_name()) {
        true => names = vec![prefix.manifest_name()],
        false => names.retain(|name| prefix.parse(name).is_some()),
    }
    let mut files = names.iter().map(|name| of(prefix.folder.join(name)));
    files.try_fold(0, |sum: u64, own| Ok(sum.wrapping_add(own?))).map(Some)
}

impl Checkpoint {
    /// Whether it is a delta, or one of a chain of deltas, on the checkpoint `base`.
    pub fn builds_on(&self, base: &CheckpointId) -> bool {
        self.chain[1..].iter().any(|link| link.manifest.checkpoint == *base)
    }

    /// Reads the dense tensors that are not optimizer state, as an export holds them.
    pub fn inference_tensors(&self) -> Result<BTreeMap<String, Tensor>> {
        let mut tensors = BTreeMap::new();
        for sum in &self.chain[0].manifest.tensor_files {
            let file = sum.open(self.path())?;
            for placed in header::list(&file)?.0 {
                if !placed.info.name.starts_with(OPTIMIZER_PREFIX) {
                    tensors.insert(placed.info.name.clone(), placed.read(&file)?);
                }
            }
        }
        Ok(tensors)
    }
}
