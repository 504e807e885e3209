//! What a server does, on whichever backend the build has: see [`backend`].

mod backend;
mod ctr;
#[cfg(feature = "cuda")]
mod cuda;
mod data;
mod dtypes;
mod edges;
mod insight;
mod life_cycle;
mod model;
mod offload;
mod options;
mod overflow;
#[cfg(not(feature = "cuda"))]
mod paddle;
mod passes;
mod persist;
mod pooling;
#[cfg(all(target_os = "linux", not(feature = "cuda")))]
mod process;
mod promises;
mod ranks;
mod rows;
mod rules;
mod sequences;
mod spans;
mod tiers;
