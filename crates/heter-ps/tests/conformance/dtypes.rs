//! Weights in 16 bits.

use heter_ps::checkpoint::Checkpoint;
use heter_ps::{Adam, Bags, HeterPs, Init, Load, Optimizer, Pooling, Precision, Pull, Resource};
use heter_ps::{RowwiseAdagrad, Sgd, TableConfig};

use crate::backend::{builder, server, size};
use crate::data::{Draw, T, assert_refused, bits, lookup, pull, push, range, tally};
use crate::model::quick_ctr;

const HALVES: [Precision; 2] = [Precision::Bf16, Precision::F16];

/// All that a few steps give and leave.
fn trained(ps: &HeterPs) -> (Vec<u32>, heter_ps::Snapshot) {
    let (draw, width, mut seen) = (&mut Draw(3), ps.width(T).unwrap(), Vec::new());
    let all = draw.population(size(9000, 30));
    for _ in 0..4 {
        let keys = draw.keys(all.len(), &all);
        let (offsets, mut pooled) = ([0, 11, 11, keys.len()], vec![0.0; 3 * width]);
        let bags = Bags::new(&offsets, Pooling::Mean);
        ps.pull_many(&mut [Pull::new(T, &keys, &mut pooled).bags(bags)]).unwrap();
        seen.extend(bits(&pooled).into_iter().chain(bits(&pull(ps, &keys))));
        push(ps, &keys, &Vec::from_iter(draw.floats(keys.len() * width).iter().map(|g| g.abs())));
    }
    (seen, ps.snapshot(T).unwrap())
}

#[test]
fn the_bits_are_those_of_one_host_thread_at_any_threads_and_shards() {
    let adam = Optimizer::from(Adam::new(0.01));
    let stored =
        Optimizer::from_program(adam.program().unwrap().clone(), adam.hyperparameters()).unwrap();
    for dtype in HALVES {
        let table = |dim| TableConfig::new(T, dim).dtype(dtype).init(Init::Normal { std: 1e-4 });
        let pairs = [
            [table(16).optimizer(stored.clone()), table(16).optimizer(adam.clone())],
            [(); 2].map(|()| table(7).optimizer(RowwiseAdagrad::new(1e-5))),
            [(); 2].map(|()| table(132).ctr(quick_ctr())),
        ];
        for [table, reference] in pairs {
            let alone = HeterPs::builder().resource(Resource::cpu(1)).threads(1);
            let expected = trained(&alone.table(reference).build().unwrap());
            let weights = expected.1.rows.floats("weights").unwrap();
            assert!(
                weights.iter().all(|&w| w == dtype.nearest(w)) && weights.iter().any(|&w| w != 0.0)
            );
            for (shards, threads) in [(1, 3), (3, 2)] {
                let ps = builder(shards).threads(threads).table(table.clone()).build().unwrap();
                assert!(trained(&ps) == expected, "{table:?} on {shards} shards");
            }
        }
    }
}

#[test]
fn steps_far_below_the_last_place_add_up() {
    for dtype in HALVES {
        let (keys, dim) = (range(0..size(64, 8)), 64);
        let ps =
            server(1, tally(dim).dtype(dtype).init(Init::Constant(1.0)).optimizer(Sgd::new(1e-5)));
        (0..500).for_each(|_| push(&ps, &keys, &vec![1.0; keys.len() * dim]));
        let mean = lookup(&ps, &keys).iter().sum::<f32>() / (keys.len() * dim) as f32;
        assert!((mean - 0.995).abs() < 5e-4, "{dtype}: {mean}");
    }
}

#[test]
fn what_the_type_cannot_hold_is_refused_or_undone() {
    let momentum = Optimizer::from(heter_ps::Momentum::new(1.0));
    let stored =
        Optimizer::from_program(momentum.program().unwrap().clone(), momentum.hyperparameters());
    for rule in [momentum, stored.unwrap()] {
        let ps = server(1, tally(2).dtype(Precision::F16).optimizer(rule));
        assert_refused(ps.assign(T, &[1], &[0.0, 7e4]), &["key 1", "float16 ends at 65504"]);
        ps.assign(T, &[1, 2], &[1.0001, 65_504.0, 0.0, 0.0]).unwrap();
        let before = ps.read_rows(T, &[1]).unwrap();
        assert_refused(ps.push_sparse(T, &[2, 1], &[1.0, 1.0, 1.0, -99.0]), &["key 1 overflows"]);
        assert!(ps.read_rows(T, &[1]).unwrap() == before);
        assert_eq!(lookup(&ps, &[1, 2]), [1.0, 65_504.0, -1.0, -1.0]);
    }
    let wild = tally(1).dtype(Precision::F16).init(Init::Normal { std: 3e4 });
    assert_refused(builder(1).table(wild).build(), &["'init'", "float16"]);
}

#[test]
fn a_checkpoint_loads_into_any_type() {
    let (dir, table) = (tempfile::tempdir().unwrap(), TableConfig::new(T, 5).track_changes(true));
    let (full, keys) = (server(1, table.clone()), range(0..20));
    let exact = pull(&full, &keys);
    full.save(&dir).unwrap();
    for dtype in HALVES {
        let load = Load::new().dtype(dtype);
        let half = builder(2).load_with(&Checkpoint::open(&dir).unwrap(), &load).unwrap();
        let rounded = Vec::from_iter(exact.iter().map(|&w| dtype.nearest(w)));
        assert!(lookup(&half, &keys) == rounded && rounded != exact);
        // A delta would leave the exact weights of its base in place.
        let other = tempfile::tempdir().unwrap();
        let mut writer = heter_ps::checkpoint::Writer::lock(&dir).unwrap().keep(9);
        let saved = half.save_with(&mut writer, &heter_ps::Save::new().delta(true)).unwrap();
        assert!(!saved.is_delta);
        std::fs::rename(&saved.path, other.path().join(saved.path.file_name().unwrap())).unwrap();
        assert_eq!(builder(1).load(&other).unwrap().config(T).unwrap().get_dtype(), dtype);
        assert_eq!(lookup(&builder(1).table(table.clone()).load(&other).unwrap(), &keys), rounded);
    }
}

#[cfg(not(feature = "cuda"))]
#[test]
fn a_row_of_dim_64_under_row_wise_adagrad_takes_under_175_bytes() {
    let table = TableConfig::new(T, 64).dtype(Precision::Bf16).optimizer(RowwiseAdagrad::new(0.1));
    let ps = HeterPs::builder().table(table).build().unwrap();
    range(0..300_000).chunks(10_000).for_each(|keys| drop(pull(&ps, keys)));
    assert!(ps.memory(T).unwrap().host_bytes < 175 * 300_000);
}
