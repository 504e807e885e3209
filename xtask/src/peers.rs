//! `cargo xtask peers`: builds and installs the contenders, then starts `benches/peers`.

use std::path::{PathBuf, absolute};

use anyhow::{Context, Result};
use clap::{ValueEnum, value_parser};
use serde::Serialize;
use serde_json::json;

use crate::python::{self, Install};
use crate::{cargo, mpi, shell};

const FBGEMM: Install = &["fbgemm-gpu-cpu==1.9.0"];

/// Lists take commas, and default to everything.
#[derive(clap::Args, Serialize)]
pub(crate) struct Args {
    #[arg(long, value_delimiter = ',', value_enum, default_values_t = Section::value_variants().to_vec())]
    #[arg(default_value_if("quick", "true", "step"))]
    sections: Vec<Section>,
    #[arg(long, value_delimiter = ',', value_enum, default_values_t = Contender::value_variants().to_vec())]
    #[arg(default_value_if("quick", "true", "heter-ps,floor,fbgemm"))]
    contenders: Vec<Contender>,
    /// Distributions of the keys
    #[arg(long, value_delimiter = ',', value_enum, default_values_t = Dist::value_variants().to_vec())]
    dists: Vec<Dist>,
    #[arg(long, value_delimiter = ',', default_value = "16,64")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    dims: Vec<u32>,
    #[arg(long, value_delimiter = ',', default_value = "2,1")]
    #[arg(default_value_if("quick", "true", "2"), value_parser = value_parser!(u32).range(1..))]
    threads: Vec<u32>,
    /// Rows in the table
    #[arg(long, default_value_t = 4_000_000, value_parser = value_parser!(u32).range(26..=400_000_000))]
    rows: u32,
    /// Distinct batches in each cell
    #[arg(long, default_value_t = 48, value_parser = value_parser!(u32).range(1..))]
    batches: u32,
    /// A Criteo file for the models [default: 200,000 generated clicks]
    #[arg(long)]
    data: Option<PathBuf>,
    /// The folder for peers.json, peers.md and peers.svg [default: target/peers]
    #[arg(long)]
    out: Option<PathBuf>,
    /// Change the defaults to the step of heter-ps, the floor and FBGEMM, on 2 threads
    #[arg(long)]
    quick: bool,
    /// Build and install what the options need, and measure nothing
    #[arg(long)]
    prepare: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Section {
    /// A step and a lookup on the standard workload
    Step,
    /// The same on pooled bags over 26 tables
    Bags,
    /// Pulls of new keys into an empty table
    Insert,
    /// Resident bytes a row
    Memory,
    /// heter-ps and the floor at ten times the rows
    Scale,
    /// A step whose keys were prefetched while a model computed
    Prefetch,
    /// The slowest steps under an LRU limit of 10 million rows
    Stalls,
    /// The processor time of a step on 16 threads, beside that on 2
    Threads,
    /// Two MPI ranks, beside two threads
    Ranks,
    /// 26 features through heter_ps.torch, beside 26 of torch's modules
    Modules,
    /// FM and DeepFM: `heter-ps train` beside plain PyTorch
    Models,
    /// TorchRec's DLRM over heter_ps.torch, beside its own fused tables
    Dlrm,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Contender {
    /// The Rust interface, with row-wise Adagrad
    HeterPs,
    /// Known row numbers, no dedup, racing updates
    Floor,
    /// Table-batched embedding, with exact row-wise Adagrad
    Fbgemm,
    /// nn.Embedding(sparse=True), with Adagrad
    Pytorch,
    /// TensorFlow Recommenders Addons' cuckoo table, with Adagrad
    Tfra,
    /// TorchRec's fused collection, with row-wise Adagrad
    Torchrec,
    /// heter_ps.Table, with row-wise Adagrad
    HeterNumpy,
    /// heter_ps.torch, with Adagrad
    HeterTorch,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Dist {
    Zipf,
    Uniform,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let wants = |contender| args.contenders.contains(&contender);
    let out = args.out.clone().unwrap_or_else(|| shell::root().join("target/peers"));
    let mut settings = serde_json::to_value(args)?;
    settings["data"] = json!(args.data.as_ref().map(absolute).transpose()?);
    settings["out"] = json!(absolute(out)?);

    let python = python::TORCH.ready(if wants(Contender::Fbgemm) { &[FBGEMM] } else { &[] })?;
    if wants(Contender::Torchrec) {
        python::TORCH.ready(python::SURROUNDINGS)?;
    }
    if wants(Contender::Tfra) {
        settings["tfra_python"] = json!(python::TFRA.ready(&[])?);
    }
    let mut modules = vec![shell::root().join("benches")];
    if wants(Contender::HeterNumpy) || wants(Contender::HeterTorch) {
        modules.push(python::build_package(&python, "release")?);
    }
    settings["native"] = json!(build("heter-benches", "peer")?);
    if args.sections.contains(&Section::Models) {
        settings["cli"] = json!(build("heter-cli", "heter-ps")?);
    }
    if args.sections.contains(&Section::Ranks) {
        settings["mpi"] = mpi::command()?;
    }
    if args.prepare {
        return Ok(());
    }
    let mut driver = shell::command(python);
    driver.env("PYTHONPATH", std::env::join_paths(modules)?);
    shell::run(driver.args(["-m", "peers", &settings.to_string()]))
}

fn build(package: &str, binary: &str) -> Result<PathBuf> {
    let mut command = shell::cargo();
    command.args(["build", "--release", "--package", package, "--bin", binary]);
    Ok(cargo::build(&mut command)?.pop().context("cargo built no program")?.path)
}
