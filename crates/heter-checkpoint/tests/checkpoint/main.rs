//! The formats, tested on files through the public interface.

mod damage;
mod deltas;
mod exports;
mod failed_saves;
mod forks;
mod gather;
#[cfg(target_os = "linux")]
mod memory;
mod mutations;
mod ownership;
mod paddle_pickles;
mod paddle_text;
mod resharding;
mod sample;
