//! `heter-ps serve`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use heter_ps::checkpoint::ByteSize;
use heter_serve::{Follower, Options};
use heter_train::Hardware;

use crate::service::{self, Limits};
use crate::usage::{up_to, usage};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A folder of checkpoints, or the prefix or folder of an export; each new save is served
    #[arg(value_name = "DIR")]
    path: PathBuf,
    /// Where to listen; port 0 picks one. There is no authentication
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8000")]
    listen: String,
    /// Large requests that are computed at once, and threads for the rest [default: one per core]
    #[arg(long, value_name = "N", value_parser = up_to(1024))]
    threads: Option<usize>,
    /// Keep the tables within so much memory, such as 512M, and the other rows on disk
    #[arg(long, value_name = "BYTES", value_parser = crate::usage::bytes)]
    memory: Option<usize>,
    /// A folder on a disk for those rows [default: the system's temporary one]
    #[arg(long, value_name = "DIR", requires = "memory")]
    spill_dir: Option<PathBuf>,
    /// The largest request, and the most rows in an answer at 4 bytes a value; 1K to 1G
    #[arg(long, value_name = "BYTES", default_value = "32M", help_heading = "Limits")]
    max_body: ByteSize,
    /// Open connections; one more is answered with 503
    #[arg(long, value_name = "N", default_value = "512", help_heading = "Limits")]
    #[arg(value_parser = up_to(1 << 20))]
    max_connections: usize,
    /// How long a client may be idle, send a header, send a body, or take an answer
    #[arg(long, value_name = "SECONDS", default_value = "30", help_heading = "Limits")]
    #[arg(value_parser = up_to(86_400))]
    timeout: usize,
}

pub(super) fn run(args: &Args) -> Result<()> {
    if !(1 << 10..=1 << 30).contains(&args.max_body.0) {
        return Err(usage("--max-body must be from 1K to 1G"));
    }
    let limits = Limits {
        body_bytes: args.max_body.0 as usize,
        connections: args.max_connections,
        timeout: Duration::from_secs(args.timeout as u64),
        threads: args.threads.unwrap_or_else(|| Hardware::default().thread_count()),
        may_spill: args.memory.is_some(),
    };
    let options = args.spill_dir.iter().fold(Options::new(), Options::spill_dir);
    let options = args.memory.into_iter().fold(options, Options::memory_bytes);
    service::run(&args.listen, limits, || Ok(Follower::open_with(&args.path, &options)?))
}
