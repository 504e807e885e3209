//! The commands, flags and JSON fields of the `heter-ps` binary, read by running it.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Lines;
use crate::{cargo, shell};

/// A small run for each shape of JSON that a command prints. Each finds the files of those before it.
const JSON_RUNS: &[&str] = &[
    "demo",
    "demo --write clicks.csv",
    "split clicks.csv --parts 2 --to job/data",
    "train --job-dir job --holdout 0.2",
    "eval job/output clicks.csv --group user",
    "doctor",
    "doctor job",
    "inspect job/output",
    "verify job/output",
    "export job/output --to served/model",
    "inspect served",
    "import served --to imported",
    "bench --rows 1000 --dim 4",
];

pub(super) fn lines() -> Result<Lines> {
    let build = ["build", "--package=heter-cli", "--bin=heter-ps"];
    let binary = cargo::build(shell::cargo().args(build))?.pop().context("no binary was built")?;
    let folder = tempfile::tempdir()?;
    let run = |line: &str| heter_ps(&binary.path, folder.path(), line);
    let mut lines = Lines::new();
    let help = run("-h")?;
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    for name in commands.map_while(|line| line.split_whitespace().next()) {
        lines.insert(name.into());
        if name != "help" {
            lines.extend(flags(&run(&format!("{name} -h"))?).map(|flag| format!("{name} {flag}")));
        }
    }
    for line in JSON_RUNS {
        let name = line.split(' ').next().unwrap_or_default();
        let printed = serde_json::from_str(&run(&format!("{line} --json"))?)?;
        fields(&printed, &format!("{name} JSON "), &mut lines);
    }
    for name in lines.iter().filter_map(|line| line.strip_suffix(" --json")) {
        let is_run = JSON_RUNS.iter().any(|line| line.split(' ').next() == Some(name));
        ensure!(is_run, "`{name}` takes --json, so it needs a line in JSON_RUNS");
    }
    Ok(lines)
}

fn heter_ps(binary: &Path, folder: &Path, line: &str) -> Result<String> {
    shell::stdout(Command::new(binary).current_dir(folder).args(line.split(' ')))
}

/// Each argument and flag of a short help text, then its default and each value that it accepts.
fn flags(help: &str) -> impl Iterator<Item = String> {
    let mut entries: Vec<String> = Vec::new();
    for line in help.lines().filter(|line| line.starts_with("  ")) {
        let opens = line.len() - line.trim_start().len() <= 6;
        match entries.last_mut() {
            Some(entry) if !opens => *entry = format!("{entry}  {}", line.trim()),
            _ => entries.push(line.trim().into()),
        }
    }
    entries.into_iter().flat_map(|entry| {
        let flag = entry.split("  ").next().unwrap_or_default();
        let noted = |label: &str| entry.split_once(label)?.1.split(']').next();
        let default = noted("[default: ").map(|value| format!("{flag} is by default {value}"));
        let values = noted("[possible values: ").into_iter().flat_map(|all| all.split(','));
        let values = values.map(|value| format!("{flag} takes {}", value.trim()));
        [flag.to_owned()].into_iter().chain(default).chain(values).collect::<Vec<_>>()
    })
}

fn fields(value: &Value, path: &str, lines: &mut Lines) {
    match value {
        Value::Object(all) => {
            all.iter().for_each(|(name, value)| fields(value, &format!("{path}.{name}"), lines));
        }
        Value::Array(all) if all.is_empty() => _ = lines.insert(format!("{path}[]")),
        Value::Array(all) => {
            all.iter().for_each(|value| fields(value, &format!("{path}[]"), lines));
        }
        _ => _ = lines.insert(path.into()),
    }
}
