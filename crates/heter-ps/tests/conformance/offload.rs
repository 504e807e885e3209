//! Optimizer state that leaves and comes back.

use heter_ps::{Adam, Eviction, Limit, Memory, TableConfig};

use crate::backend::{ON_GPU, server, size};
use crate::data::{Draw, T, assert_refused, lookup, pull, push_ones, range};
use crate::model::{Batch, Pair, Setup, quick_ctr};

fn adam(dim: usize) -> TableConfig {
    TableConfig::new(T, dim).optimizer(Adam::new(0.1))
}

/// The bytes where rows train, and the bytes a tier below.
fn tiers(memory: Memory) -> (usize, usize) {
    match ON_GPU {
        true => (memory.device_bytes, memory.host_bytes),
        false => (memory.host_bytes, memory.file_bytes),
    }
}

#[test]
fn offloading_at_any_point_changes_no_bit() {
    type Call = fn(&mut Pair, Batch);
    let pull: Call = |pair, batch| pair.pull(&[batch]);
    let in_pass: Call = |pair, batch| {
        let keys = pair.pass().unwrap();
        pair.push(&[Batch {
            keys: keys.into_iter().cycle().take(batch.keys.len()).collect(),
            ..batch
        }]);
    };
    let script: [Call; 12] = [
        Pair::step,
        pull,
        |pair, batch| pair.push(&[batch]),
        |pair, batch| pair.erase(&batch.keys),
        pull,
        |pair, _| pair.set_hyperparameter("beta1", 0.5),
        |pair, batch| pair.assign(&batch.keys, &batch.grads),
        |pair, batch| pair.begin_pass(&batch.keys),
        in_pass,
        |pair, _| pair.end_pass(),
        |pair, _| pair.shrink(),
        Pair::step,
    ];
    // The state of this rule starts from `beta1`.
    let optimizer = heter_ps::paddle::Adam::new(0.1).into();
    let plain = Setup { optimizer, limit: Some((24, Eviction::Lru)), ..Setup::default() };
    for setup in [Setup { ctr: Some(quick_ctr()), ..plain.clone() }, plain] {
        for point in (0..script.len()).step_by(size(1, 3)) {
            let (mut pair, draw) = (Pair::new(&setup), &mut Draw(6));
            for (at, call) in script.iter().enumerate() {
                if at == point {
                    pair.ps.offload(None).unwrap();
                }
                let keys = draw.keys(20, &range(0..50));
                call(&mut pair, Batch::plain(draw, &setup, keys));
            }
            pair.check();
            assert_eq!(pair.refusals, []);
        }
    }
}

#[test]
fn a_row_reused_while_offloaded_keeps_no_old_state() {
    let table = || adam(3).limit(Limit::rows(1), Eviction::Lru);
    let ps = server(1, table());
    (0..3).for_each(|_| push_ones(&ps, &[1]));
    for key in [2, 1] {
        ps.offload(None).unwrap();
        pull(&ps, &[key]);
        ps.reload().unwrap();
        let fresh = server(1, table());
        let [found, expected] = [&ps, &fresh].map(|ps| {
            push_ones(ps, &[key]);
            let rows = ps.read_rows(T, &[key]).unwrap();
            let floats = rows.columns().filter(|(field, _)| !field.name.starts_with("usage."));
            floats.flat_map(|(_, words)| words.to_vec()).collect::<Vec<_>>()
        });
        assert_eq!(found, expected, "key {key}");
    }
}

#[test]
fn the_states_bytes_move_a_tier_down_and_back() {
    let (ps, keys) = (server(2, adam(64)), range(0..size(10_000, 200)));
    push_ones(&ps, &keys);
    let bytes = || tiers(ps.memory(T).unwrap());
    let (before, rows, state) = (bytes(), lookup(&ps, &keys), keys.len() * (2 * 64 + 2) * 4);
    for _ in 0..size(50, 3) {
        ps.offload(None).unwrap();
        assert!(bytes().0 + state <= before.0 && bytes().1 >= before.1 + state, "{:?}", bytes());
        assert!(ps.is_offloaded(T).unwrap() && lookup(&ps, &keys) == rows);
        ps.reload().unwrap();
        assert!(!ps.is_offloaded(T).unwrap() && bytes() <= before, "{:?}", bytes());
    }
}

#[test]
fn a_push_reloads_or_is_refused_by_option() {
    let [reloads, refuses] = [true, false].map(|reload| server(2, adam(2).reload_on_push(reload)));
    for ps in [&reloads, &refuses] {
        push_ones(ps, &[1]);
        ps.offload(None).unwrap();
        ps.offload(None).unwrap();
        pull(ps, &[1, 2]);
        assert!(ps.push_sparse(T, &[1], &[f32::NAN; 2]).is_err() && ps.is_offloaded(T).unwrap());
    }
    push_ones(&reloads, &[1, 2]);
    assert!(!reloads.is_offloaded(T).unwrap());
    assert_refused(refuses.push_sparse(T, &[3], &[1.0; 2]), &["offloaded", "call reload"]);
    refuses.reload().unwrap();
    refuses.reload().unwrap();
    push_ones(&refuses, &[1, 2]);
    assert_eq!(refuses.snapshot(T).unwrap(), reloads.snapshot(T).unwrap());
}

#[test]
fn the_file_goes_to_the_named_folder_and_leaves_no_trace() {
    // Under passes the whole table is in host memory on every backend.
    let ps = Setup { by_passes: true, ..Setup::default() }.server();
    ps.assign(T, &[1], &[1.0; 5]).unwrap();
    let (before, dir) = (ps.snapshot(T).unwrap(), tempfile::tempdir().unwrap());
    assert_refused(ps.offload(Some(&dir.path().join("absent"))), &["table 't'", "absent"]);
    assert!(!ps.is_offloaded(T).unwrap());
    ps.offload(Some(dir.path())).unwrap();
    assert_eq!(ps.memory(T).unwrap().file_bytes, (2 * 5 + 2) * 4);
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    assert_eq!(ps.snapshot(T).unwrap(), before);
}
