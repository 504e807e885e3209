//! What each strategy holds, as the allocator sees it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use heter_dense::{Dense, Strategy, Unit};
use heter_optim::Adam;

use crate::model::on;

thread_local! {
    static FREED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        FREED.set(FREED.get() + layout.size());
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn bytes_per_rank_fall_as_each_strategy_promises() {
    const LEN: usize = 1 << 16;
    // On 2 nodes of 2: bytes per value for the weight, its gradient and Adam's two moments.
    let promises = [
        (Strategy::NoShard, [4, 4, 8]),
        (Strategy::Optimizer, [4, 4, 2]),
        (Strategy::GradOp, [4, 1, 2]),
        (Strategy::Full, [1, 1, 2]),
        (Strategy::Hybrid, [2, 2, 4]),
    ];
    for (strategy, [parameters, gradients, state]) in promises {
        on(2, 2, |world| {
            let builder = Dense::builder(Adam::new(0.1)).strategy(strategy).group(world.clone());
            let mut dense = builder.parameter("w", &[LEN], &vec![0.0; LEN]).build().unwrap();
            let whole = dense.gather(Unit(0)).unwrap().to_vec();
            dense.add_gradients(Unit(0), &whole).unwrap();
            dense.step().unwrap();

            let memory = dense.memory();
            assert_eq!((memory.parameters, memory.gradients), (parameters * LEN, gradients * LEN));
            // Adam's two powers add 1/64 to its state.
            assert_eq!(memory.state, state * LEN * 65 / 64);
            let before = FREED.get();
            drop(dense);
            let held = FREED.get() - before;
            assert!((memory.total()..memory.total() + 8192).contains(&held), "{strategy}: {held}");
        });
    }
}
