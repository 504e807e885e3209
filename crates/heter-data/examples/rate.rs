//! Reads click logs on one thread and prints the best rate of five passes.
//!
//! `cargo run --release -p heter-data --example rate -- FILE...`

use std::process::ExitCode;
use std::time::Instant;

use heter_data::{Dataset, Error, Options};

fn run() -> Result<(), Error> {
    let data = Dataset::open(std::env::args_os().skip(1), &Options::new())?;
    eprintln!("{}", data.schema());
    let (mut examples, mut seconds) = (0, f64::INFINITY);
    for _ in 0..5 {
        let start = Instant::now();
        // Counting parses every line into keys, exactly as reading does.
        examples = data.count()?;
        seconds = seconds.min(start.elapsed().as_secs_f64());
    }
    println!("{examples} examples, {:.0} a second", examples as f64 / seconds);
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
