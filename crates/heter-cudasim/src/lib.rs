#![doc = include_str!("../README.md")]

mod counts;
mod cuda;
mod driver;
mod fault;
mod machine;
mod memory;
mod nccl;
mod ptx;
mod settings;
mod streams;
