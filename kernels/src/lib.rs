#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod abi;
mod args;
mod view;

/// One operation: a source file and its compiled form.
#[derive(Debug)]
#[non_exhaustive]
pub struct Module {
    /// The name of its files, without their endings.
    pub name: &'static str,
    /// Its CUDA C++.
    pub source: &'static str,
    /// Its PTX.
    pub ptx: &'static str,
}

macro_rules! modules {
    ($sources:literal, $compiled:literal: $($name:literal),*) => {
        &[$(Module {
            name: $name,
            source: include_str!(concat!($sources, $name, ".cu")),
            ptx: include_str!(concat!($compiled, $name, ".ptx")),
        }),*]
    };
}

impl Module {
    /// The names of its kernels.
    pub fn entries(&self) -> impl Iterator<Item = &'static str> {
        self.ptx.split(".entry ").skip(1).filter_map(|rest| rest.split('(').next())
    }
}

/// The operations that do not depend on an optimizer.
pub static MODULES: &[Module] = modules!("../cuda/", "../ptx/":
    "clip", "ctr", "dedup", "dense", "erase", "evict", "find", "gather", "insert", "partition",
    "pool", "reduce", "rehash", "sort", "usage", "words"
);

/// The fused update of each built-in optimizer. The source is the traced rule alone.
pub static RULES: &[Module] = modules!("../rules/", "../ptx/rules/":
    "sgd", "momentum", "rmsprop", "adagrad", "rowwise-adagrad", "adam", "adamw", "ftrl",
    "paddle-naive", "paddle-adagrad", "paddle-std-adagrad", "paddle-adam", "paddle-shared-adam"
);

/// What the other heter-ps crates need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::abi::{Kernel, Ptr, Value, job_bytes, jobs_per_launch, write_job};
    pub use crate::args::*;

    /// The options of NVRTC. Without fused multiply-adds, a GPU rounds as the CPU does.
    pub const OPTIONS: &[&str] = &["--gpu-architecture=compute_80", "--std=c++17", "--fmad=false"];

    /// The name and the text of every header that a kernel may include.
    pub fn headers() -> Vec<(&'static str, String)> {
        macro_rules! files {
            ($($name:literal),*) => { [$(($name, include_str!(concat!("../cuda/", $name)))),*] };
        }
        let files = files!(
            "half.cuh",
            "hash.cuh",
            "index.cuh",
            "launch.cuh",
            "numbers.cuh",
            "scan.cuh",
            "score.cuh",
            "team.cuh",
            "update.cuh"
        );
        let files = files.into_iter().map(|(name, text)| (name, text.to_owned()));
        files.chain([("args.cuh", crate::args::header())]).collect()
    }

    /// The program that holds the fused update of the traced `rule`.
    pub fn update_program(rule: &str) -> String {
        format!("{rule}\n#include \"update.cuh\"\n")
    }
}
