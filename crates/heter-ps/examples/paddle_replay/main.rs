//! Replays what PaddlePaddle's parameter server was asked to do, and compares all that it answered.
//!
//! `cargo run --release --example paddle_replay -- DIR...`, where each folder holds a `trace.json`
//! and the tables that Paddle saved. `crates/heter-ps/tests/fixtures/paddle` has five.

mod replay;

use std::path::PathBuf;
use std::process::ExitCode;

fn main() -> ExitCode {
    let dirs: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    if dirs.is_empty() {
        eprintln!("usage: paddle_replay DIR...");
        return ExitCode::from(2);
    }
    let mut status = ExitCode::SUCCESS;
    for dir in dirs {
        match replay::replay(&dir) {
            Ok(compared) => println!("{}: {compared}", dir.display()),
            Err(error) => {
                eprintln!("{}: {error:#}", dir.display());
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}
