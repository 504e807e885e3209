//! What cargo reports in JSON: the workspace's features, and the files that a build made.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell;

/// A program, a test program or a shared library.
pub(crate) struct Artifact {
    pub(crate) path: PathBuf,
    pub(crate) package: String,
    pub(crate) target: String,
    pub(crate) is_test: bool,
}

fn output(cargo: &mut Command) -> Result<Vec<Value>> {
    let output = cargo
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start cargo")?;
    ensure!(output.status.success(), "cargo failed: {}", output.status);
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    messages.collect::<Result<_, _>>().context("cannot read cargo's JSON")
}

fn packages() -> Result<Vec<Value>> {
    let metadata = output(shell::cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    let packages = metadata.iter().filter_map(|metadata| metadata["packages"].as_array()).flatten();
    Ok(packages.cloned().collect())
}

/// The packages whose library other programs may depend on. That of the command is its own.
pub(crate) fn published_libraries() -> Result<Vec<String>> {
    let packages = packages()?;
    let published = packages.iter().filter(|package| package["publish"].is_null());
    let names = published.filter_map(|package| package["name"].as_str());
    Ok(names.filter(|name| *name != "heter-cli").map(String::from).collect())
}

/// Each package of the workspace with each of its features.
pub(crate) fn features() -> Result<Vec<(String, String)>> {
    let packages = packages()?;
    let named = packages
        .iter()
        .filter_map(|package| package["name"].as_str().zip(package["features"].as_object()));
    Ok(named
        .flat_map(|(name, features)| {
            features.keys().map(move |feature| (name.to_owned(), feature.clone()))
        })
        .collect())
}

/// Runs a cargo command that builds, and gives what it made, fresh or not.
pub(crate) fn build(cargo: &mut Command) -> Result<Vec<Artifact>> {
    let messages = output(cargo.arg("--message-format=json-render-diagnostics"))?;
    let artifact = |message: &Value| {
        let is_library =
            message["target"]["crate_types"][0] == "cdylib" && message["profile"]["test"] == false;
        let path = message["executable"]
            .as_str()
            .or(message["filenames"][0].as_str().filter(|_| is_library))?;
        // An id ends in `FOLDER#NAME@VERSION`, or in `NAME#VERSION` if the folder has that name.
        let (place, fragment) = message["package_id"].as_str()?.rsplit_once('#')?;
        let package =
            fragment.split_once('@').map(|(name, _)| name).or(place.rsplit('/').next())?;
        Some(Artifact {
            path: path.into(),
            package: package.into(),
            target: message["target"]["name"].as_str()?.into(),
            is_test: message["profile"]["test"] == true,
        })
    };
    Ok(messages.iter().filter_map(artifact).collect())
}
