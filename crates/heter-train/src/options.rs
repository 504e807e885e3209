//! Everything that a run is asked to do, apart from its data.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use heter_dense::Strategy;
use heter_ps::checkpoint::Checkpoint;

use crate::error::{Result, require};
use crate::hardware::Hardware;
use crate::ranks::Ranks;
use crate::settings::Settings;

/// The options of a run. The default trains an FM in this process, and saves nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// What to train.
    pub settings: Settings,
    /// Searches the rate, L2 and epochs on the validation examples, and then trains on those too.
    /// A rate or an L2 that is given stays.
    pub tune: bool,
    /// The folder to save in: at the end, and when stopped.
    pub out: Option<PathBuf>,
    /// Also saves after every so many steps, in the background.
    pub save_every: Option<u64>,
    /// Whether a save holds only what has changed since the last, where it can.
    pub delta: bool,
    /// The newest checkpoints to keep. The default is one.
    pub keep: Option<usize>,
    /// Continues the run that is saved in `out`, if there is one.
    pub resume: bool,
    /// The folder of a model to start from. For its rows, a day passes.
    pub init: Option<PathBuf>,
    /// Once this is set on any rank, all save after the same step and return
    /// [`Error::Stopped`](crate::Error::Stopped).
    pub stop: Arc<AtomicBool>,
    /// The threads and devices of a node, which its ranks share.
    pub hardware: Hardware,
    /// Keeps the tables in host memory, and on the devices only the rows of so many examples.
    pub pass_size: Option<usize>,
    /// Who trains together. Each of them runs a trainer with the same options.
    pub ranks: Ranks,
    /// What the ranks split of the dense parameters.
    pub sharding: Strategy,
}

impl Options {
    /// Looks at the folder `out`, and changes nothing.
    ///
    /// # Errors
    /// If it holds what this run may not replace.
    pub fn check_out(&self) -> Result {
        let Some(out) = &self.out else { return Ok(()) };
        let (saved, dir) = (Checkpoint::list(out)?, out.display());
        require!(
            !saved.contains(out),
            "{dir} is one checkpoint; --out takes the folder that holds it"
        );
        require!(
            self.resume || saved.is_empty(),
            "{dir} already holds a checkpoint; continue it with --resume, or choose another --out"
        );
        Ok(())
    }
}
