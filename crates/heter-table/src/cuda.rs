//! The parts of a table on a GPU.
//!
//! Each part records kernels on a [`Queue`] and returns. Counts stay on the device, so the host
//! waits only where it has to decide something.

mod bags;
mod column;
mod gather;
mod groups;
mod index;
mod numbers;
mod partition;
mod program;
mod queue;
mod reduce;
mod scratch;
mod select;

pub use heter_kernels::internal as args;

pub use self::bags::{AnyBags, BagBuffers, DeviceBags, OwnedBags};
pub use self::column::{Column, Place};
pub use self::gather::{Picked, copy_rows, pool_rows};
pub use self::groups::{Groups, Keys};
pub use self::index::Index;
pub use self::numbers::Numbers;
pub use self::partition::{MAX_OWNERS, Partition};
pub use self::program::{launch, load};
pub use self::queue::{Gpu, Queue};
pub use self::reduce::{Outcome, Reduced, Reducer, Target};
pub use self::scratch::{Report, Scratch};
pub use self::select::{Chosen, Selection};

type Result<T = ()> = std::result::Result<T, crate::Error>;

/// Checks that one call on a GPU can take `len` keys or bags.
pub fn check_size(len: usize) -> Result {
    let fits = len <= args::MAX_ITEMS as usize;
    if fits { Ok(()) } else { Err(crate::Error::GpuBatchTooLarge { len }) }
}

/// Allocates for `generous`, to make growth rare, or else for the `needed` alone.
fn with_slack<T>(
    needed: usize,
    generous: usize,
    mut allocate: impl FnMut(usize) -> heter_device::Result<T>,
) -> Result<T> {
    match allocate(generous.max(needed)) {
        Err(_) if generous > needed => Ok(allocate(needed)?),
        allocated => Ok(allocated?),
    }
}
