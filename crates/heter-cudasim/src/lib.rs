#![doc = include_str!("../README.md")]

mod cuda;
mod driver;
mod fault;
mod machine;
mod memory;
mod nccl;
mod ptx;
mod random;
mod settings;
mod streams;
