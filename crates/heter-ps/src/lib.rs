#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod background;
mod builder;
mod error;
mod gpu;
mod handle;
mod moving;
mod pass;
mod persist;
mod prefetch;
mod ranks;
mod resource;
mod rows;
mod server;
mod step;

pub use builder::Builder;
pub use error::{Error, TableError};
pub use gpu::OnStream;
pub use handle::Handle;
pub use heter_checkpoint as checkpoint;
pub use heter_comm as comm;
pub use heter_device as device;
pub use heter_optim::{Adagrad, Adam, AdamW, Ftrl, Momentum, RmsProp, RowwiseAdagrad, Sgd, paddle};
pub use heter_optim::{Comparison, Initial, Num, Optimizer, Program, RowView, Rule, Spec};
pub use heter_step::{DevicePull, DevicePush, Placement, Pull, Push, Pushes, Staging};
pub use heter_store::{Absent, Summary, TableConfig, field};
pub use heter_store::{Counters, Ctr, Eviction, Expiry, Limit, Memory, Pushed, Selection};
pub use heter_table::{Bags, DeviceBags, Dtype, Field, Init, Pooling, Precision, Records};
pub use pass::Pass;
pub use persist::{Load, Part, PendingSave, Save, Snapshot, TextExport};
pub use resource::Resource;
pub use server::HeterPs;

/// What the other heter-ps crates need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use heter_store::internal::{Tiers, is_state};

    pub use crate::background::is_at_work;
    pub use crate::persist::open;
}

/// The pages of the manual whose examples run as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/checkpoints.md")]
    mod checkpoints {}
    #[doc = include_str!("../../../docs/cluster.md")]
    mod cluster {}
    #[doc = include_str!("../../../README.md")]
    mod readme {}
    #[cfg(feature = "cuda")]
    #[doc = include_str!("../../../docs/gpu.md")]
    mod gpu {}
    #[doc = include_str!("../../../docs/memory.md")]
    mod memory {}
    #[doc = include_str!("../../../docs/optimizers.md")]
    mod optimizers {}
    #[doc = include_str!("../../../docs/tables.md")]
    mod tables {}
}
