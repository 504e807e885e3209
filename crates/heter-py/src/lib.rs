//! `heter_ps._native`, the private half of the Python package.
//!
//! The Python half checks types and shapes, and is what users see. This one borrows its arrays,
//! releases the interpreter and calls [`heter_ps::HeterPs`]. `_native.pyi` declares it.

#![deny(unsafe_code)]

mod description;
#[allow(unsafe_code)]
mod device;
mod error;
mod fork;
mod hash;
#[allow(unsafe_code)]
mod locale;
mod model;
mod offsets;
mod persist;
mod ranks;
mod request;
mod snapshot;
mod store;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::description::{check_optimizer, check_program};
    #[pymodule_export]
    use crate::device::deferring_frees;
    #[pymodule_export]
    use crate::error::TableFullError;
    #[pymodule_export]
    use crate::fork::{after_fork_in_child, after_fork_in_parent, before_fork};
    #[pymodule_export]
    use crate::hash::hash_ids;
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::offsets::rising_offsets;
    #[pymodule_export]
    use crate::persist::{Pending, Saved, export, save};
    #[pymodule_export]
    use crate::ranks::Group;
    #[pymodule_export]
    use crate::store::{Store, push_together};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
