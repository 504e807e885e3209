//! One table over all ranks of an MPI job: `cargo xtask mpi -n 3 --example ranks`.

use std::time::Duration;

use heter_ps::comm::Mpi;
use heter_ps::{HeterPs, Init, Sgd, TableConfig};

fn main() -> Result<(), heter_ps::Error> {
    let mpi = Mpi::start(Duration::from_secs(60))?;
    let (world, table) = (mpi.world(), TableConfig::new("ads", 1).init(Init::Zeros));
    let ps =
        HeterPs::builder().group(world.clone()).table(table.optimizer(Sgd::new(1.0))).build()?;

    // Every rank has key 1000 and one of its own. Key 1000 gets one update, on the sum.
    let keys = [1000, world.position() as u64];
    ps.push_sparse("ads", &keys, &[1.0, 1.0])?;

    let mut rows = [0.0; 2];
    ps.pull_sparse("ads", &keys, &mut rows)?;
    let (held, all) = (ps.len("ads")?, ps.global_len("ads")?);
    println!("{} holds {held} of {all} rows, and pulls {rows:?} for {keys:?}", world.rank());
    Ok(mpi.finish()?)
}
