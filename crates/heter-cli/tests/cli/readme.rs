//! The commands in the crate's README run as they are written.

use std::path::Path;
use std::process::Command;

use crate::scratch::Scratch;

#[test]
fn the_example_trains_and_predicts() {
    let (_, rest) = include_str!("../../README.md").split_once("```sh\n").unwrap();
    let (script, _) = rest.split_once("```").unwrap();
    let (scratch, programs) = (Scratch::with_clicks(0), Path::new(env!("CARGO_BIN_EXE_heter-ps")));
    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", script]).env("PATH", programs.parent().unwrap());
    let output = shell.current_dir(scratch.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = std::fs::read_to_string(scratch.path("probabilities.txt")).unwrap();
    assert_eq!(printed.lines().count(), 300_000);
}
