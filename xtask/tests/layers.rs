//! The crates depend on each other only as docs/architecture.md says.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

const ARCHITECTURE: &str = include_str!("../../docs/architecture.md");

/// The crates of the page's table from top to bottom, each with those that it may depend on.
fn documented() -> Vec<(&'static str, BTreeSet<String>)> {
    let rows = ARCHITECTURE.lines().filter(|line| line.starts_with("| `heter-"));
    let row = |line: &'static str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let used = cells[3].split(", ").filter(|name| !name.is_empty());
        (cells[1].trim_matches('`'), used.map(|name| format!("heter-{name}")).collect())
    };
    rows.map(row).collect()
}

fn packages() -> Vec<Value> {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["metadata", "--no-deps", "--format-version=1"]).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let is_tool =
        |package: &&Value| package["name"] == "xtask" || package["name"] == "heter-benches";
    metadata["packages"].as_array().unwrap().iter().filter(|one| !is_tool(one)).cloned().collect()
}

#[test]
fn a_crate_depends_on_the_crates_in_its_row_and_they_are_above_it() {
    let (table, packages) = (documented(), packages());
    assert_eq!(table.len(), packages.len(), "each crate has one row");
    for (at, (name, documented)) in table.iter().enumerate() {
        let package = packages.iter().find(|package| package["name"] == *name).expect(name);
        let dependencies = package["dependencies"].as_array().unwrap().iter();
        let siblings: Vec<_> =
            dependencies.filter(|one| one["kind"].is_null() && one["path"].is_string()).collect();
        let used: BTreeSet<_> =
            siblings.iter().map(|one| one["name"].as_str().unwrap().into()).collect();
        assert_eq!(&used, documented, "the dependencies of {name}");
        for sibling in siblings {
            assert!(
                table[..at].iter().any(|(above, _)| sibling["name"] == *above),
                "{name}: {sibling}"
            );
            let pin = format!("={}", package["version"].as_str().unwrap());
            assert!(sibling["req"] == pin || package["publish"].is_array(), "{name}: {sibling}");
        }
    }
}

#[test]
fn a_plain_build_needs_no_gpu_and_no_mpi() {
    for package in packages() {
        let default = package["features"]["default"].to_string();
        assert!(["cuda", "nccl", "mpi"].iter().all(|name| !default.contains(name)), "{package}");
    }
}
