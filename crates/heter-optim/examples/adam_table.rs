//! Trains rows with Adam on heter-table and heter-optim alone, and offloads the state on the way.

use heter_optim::{Adam, State};
use heter_table::Table;

const DIM: usize = 8;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut table = Table::builder(DIM).build()?;
    let mut adam = State::new(Adam::new(0.05), DIM)?;

    // Each row is to learn the last digit of its number.
    let keys: Vec<u64> = (0..1000u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
    let goal = |at: usize| (at / DIM % 10) as f32 / 10.0;
    let mut rows = vec![0.0; keys.len() * DIM];
    let mut loss = 0.0;
    for step in 0..200 {
        table.pull(&keys, None, &mut rows)?;
        let grads: Vec<f32> = rows.iter().enumerate().map(|(at, w)| w - goal(at)).collect();
        loss = grads.iter().map(|g| g * g).sum::<f32>() / grads.len() as f32;
        table.push_with(&keys, None, &grads, &mut adam)?;

        if step == 100 {
            // Serving needs only the weights, so the moments can wait in a file.
            adam.offload(None)?;
            println!("offloaded {} bytes, kept {}", adam.offloaded_bytes(), adam.resident_bytes());
            table.lookup(&keys, None, &mut rows)?;
            adam.reload()?;
        }
    }
    println!("{} rows, mean squared error {loss:.1e}", table.len());
    assert!(loss < 1e-6);
    Ok(())
}

#[test]
fn it_learns() {
    main().unwrap();
}
