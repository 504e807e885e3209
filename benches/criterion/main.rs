//! The calls of a parameter server, timed by criterion: `cargo bench -p heter-benches [FILTER]`.
//!
//! Throughput is in keys, on one thread for each core.

mod patterns;
mod standard;
mod stepper;

use std::time::Duration;

use criterion::Criterion;

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_secs(1))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    standard::plain(&mut criterion);
    standard::insert(&mut criterion);
    standard::bags(&mut criterion);
    patterns::patterns(&mut criterion);
    criterion.final_summary();
}
