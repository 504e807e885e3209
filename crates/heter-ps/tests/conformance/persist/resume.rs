//! Resuming equals not having stopped, wherever the tables then lie.

use heter_ps::checkpoint::{Checkpoint, ExportOptions, Tensor};
use heter_ps::{Load, Optimizer};

use super::*;

#[test]
fn ten_steps_a_restart_and_ten_more_equal_twenty() {
    let place = resource(2);
    let (dir, first) = (scratch(), trained(&place, &every_kind(), 10));
    first.save(&dir).unwrap();
    assert!(first.counters("lru").unwrap().evictions > 0);
    assert!(!first.snapshot("lru").unwrap().admission.is_empty());
    let vectors = first.snapshot("ctr").unwrap().rows;
    let vectors = vectors.words(heter_ps::field::HAS_VECTOR).unwrap();
    assert!(vectors.contains(&0) && vectors.contains(&1));

    let straight = state(&trained(&place, &every_kind(), 20));
    // The checkpoint alone says what the tables are; or they are given, under another seed.
    for given in [Vec::new(), every_kind()] {
        let resumed = builder(&place, &given).load(&dir).unwrap();
        assert_eq!(state(&resumed), state(&first));
        train(&resumed, 10..20);
        assert_eq!(state(&resumed), straight);
    }
}

#[test]
fn every_shard_count_loads_on_every_other() {
    const COUNTS: [usize; 5] = [1, 2, 3, 4, 7];
    let tables = [every_kind(), vec![lion()]].concat();
    for keys in [&[][..], &EXTREME_KEYS[..2], &batch(0)] {
        for from in COUNTS {
            let (dir, saved) = (scratch(), server(&Resource::cpu(from), &tables));
            (0..3).for_each(|_| step_on(&saved, keys));
            let mut writer = Writer::lock(&dir).unwrap().file_bytes(1000 * from as u64);
            saved.save_with(&mut writer, &Save::new()).unwrap();
            let before = state(&saved);
            step_on(&saved, &batch(1));
            for to in COUNTS {
                let loaded = builder(&Resource::cpu(to), &tables).load(&dir).unwrap();
                assert_eq!(state(&loaded), before, "{from} to {to}");
                step_on(&loaded, &batch(1));
                assert_eq!(state(&loaded), state(&saved), "{from} to {to}");
            }
        }
    }
}

#[test]
fn what_one_backend_saves_another_loads_bit_for_bit() {
    for from in [Resource::cpu(3), resource(2)] {
        let (dir, saved) = (scratch(), trained(&from, &every_kind(), 7));
        saved.save(&dir).unwrap();
        assert!(EXTREME_KEYS.iter().all(|key| saved.keys("adam").unwrap().contains(key)));
        for to in [Resource::cpu(2), resource(1)] {
            assert_eq!(state(&builder(&to, &[]).load(&dir).unwrap()), state(&saved));
        }
    }
}

#[test]
fn every_built_in_rule_resumes_at_every_width() {
    let table = |(name, dim): (&&str, usize)| {
        TableConfig::new(*name, dim).optimizer(Optimizer::by_name(name).unwrap())
    };
    let dims = [1, 7, 8, 33, 128].into_iter().cycle();
    let tables: Vec<_> = Optimizer::BUILT_IN.iter().zip(dims).map(table).collect();
    let place = resource(1);
    let (dir, saved) = (scratch(), trained(&place, &tables, 2));
    saved.save(&dir).unwrap();
    let loaded = builder(&place, &[]).load(&dir).unwrap();
    [&saved, &loaded].into_iter().for_each(|ps| train(ps, 2..3));
    assert_eq!(state(&loaded), state(&saved));
}

#[test]
fn a_table_of_many_blocks_and_files_survives() {
    let keys: Vec<u64> = (0..30_000).map(owner_hash).collect();
    // The keys of the wide rows are listed at once, and those of the narrow ones a part at a time.
    let tables = [TableConfig::new("wide", 64), TableConfig::new("narrow", 1)];
    let (dir, saved) = (scratch(), server(&Resource::cpu(3), &tables));
    step_on(&saved, &keys);
    saved.erase("wide", &keys[..1000]).unwrap();
    for file_bytes in [100_000, 4_000_000] {
        let mut writer = Writer::lock(&dir).unwrap().file_bytes(file_bytes);
        saved.save_with(&mut writer, &Save::new()).unwrap();
        for shards in [1, 5] {
            let loaded = builder(&Resource::cpu(shards), &[]).threads(3).load(&dir).unwrap();
            assert!(state(&loaded) == state(&saved));
        }
    }
}

#[test]
fn offloaded_state_is_saved_and_can_be_loaded_straight_to_where_it_was() {
    let place = resource(2);
    let (dir, resident) = (scratch(), trained(&place, &every_kind(), 6));
    let offloaded = trained(&place, &every_kind(), 6);
    offloaded.offload(None).unwrap();
    for ps in [&resident, &offloaded] {
        // Rows that arrive now have their state nowhere yet.
        ps.erase("adam", &batch(5)[..4]).unwrap();
        ps.pull_sparse("adam", &[1001, 1002], &mut [0.0; 14]).unwrap();
    }
    offloaded.save(&dir).unwrap();
    assert!(offloaded.is_offloaded("adam").unwrap());

    let (checkpoint, load) = (Checkpoint::open(&dir).unwrap(), Load::new().offloaded(None));
    let loaded = builder(&place, &[]).load_with(&checkpoint, &load).unwrap();
    assert!(loaded.table_names().iter().all(|name| loaded.is_offloaded(name).unwrap()));
    assert_eq!(state(&loaded), state(&resident));
    [&resident, &loaded].into_iter().for_each(|ps| train(ps, 6..9));
    assert_eq!(state(&loaded), state(&resident));
}

#[test]
fn state_that_is_loaded_offloaded_takes_no_host_memory() {
    let (dir, host) = (scratch(), Resource::cpu(1));
    let saved = trained(&host, &[adam()], 6);
    saved.save(&dir).unwrap();
    let checkpoint = Checkpoint::open(&dir).unwrap();
    let load = |load| HeterPs::builder().load_with(&checkpoint, &load);
    let [resident, offloaded] = [Load::new(), Load::new().offloaded(Some(dir.path()))]
        .map(|options| load(options).unwrap().memory("adam").unwrap());
    let state_bytes = saved.len("adam").unwrap() * 4 * (2 * 7 + 2);
    assert_eq!((resident.file_bytes, offloaded.file_bytes), (0, state_bytes));
    assert!(resident.host_bytes - offloaded.host_bytes >= state_bytes);
    assert_fails(load(Load::new().offloaded(Some(&dir.path().join("absent")))), "absent");
}

#[test]
fn a_save_during_a_pass_has_what_the_pass_has_trained() {
    let place = resource(2);
    let ps = builder(&place, &[adam()]).by_passes(true).build().unwrap();
    let dir = scratch();
    for step in 0..2 {
        let mut pass = ps.prepare_pass();
        pass.add("adam", &batch(step)).unwrap();
        ps.begin_pass(pass).unwrap();
        step_on(&ps, &batch(step));
        ps.save(&dir).unwrap();
        assert_fails(ps.load(&dir), "pass");
        ps.end_pass().unwrap();
        assert_eq!(state(&builder(&place, &[]).load(&dir).unwrap()), state(&ps));
    }
}

#[test]
fn an_outside_rule_with_nvrtc_on_gpus_reshards_resumes_and_exports_without_its_code() {
    let (from, to) = (resource(1), resource(3));
    let (dir, saved) = (scratch(), trained(&from, &[lion()], 5));
    saved.save(&dir).unwrap();
    for given in [&[][..], &[lion()]] {
        let resumed = builder(&to, given).load(&dir).unwrap();
        train(&resumed, 5..10);
        assert_eq!(state(&resumed), state(&trained(&from, &[lion()], 10)));
    }

    let prefix = dir.path().join("model");
    Checkpoint::open(&dir).unwrap().export(&prefix, &ExportOptions::new()).unwrap();
    assert_is_export_of(&Export::open(prefix).unwrap(), &saved);
}

#[test]
fn an_export_has_what_lookups_give() {
    let (dir, ps) = (scratch(), trained(&Resource::cpu(2), &every_kind(), 9));
    let bias = Tensor::new(&[2], &[0.5f32, 2.0]).unwrap();
    let save = Save::new().tensor("bias", bias.clone()).tensor("optimizer.bias.m", bias.clone());
    ps.save_with(&mut Writer::lock(&dir).unwrap(), &save.metadata("epoch", &3).unwrap()).unwrap();
    let (checkpoint, prefix) = (Checkpoint::open(&dir).unwrap(), dir.path().join("model"));
    assert_eq!(checkpoint.tensors().unwrap().len(), 2);
    checkpoint.export(&prefix, &ExportOptions::new().ranks(3)).unwrap();
    let export = Export::open(prefix).unwrap();
    assert_is_export_of(&export, &ps);
    assert_eq!(export.dense_tensors().unwrap(), [("bias".into(), bias)].into());
    assert_eq!(export.metadata("epoch").unwrap(), Some(3));
}

#[test]
fn hyperparameters_come_back_unless_the_table_keeps_its_own() {
    let (dir, host) = (scratch(), Resource::cpu(1));
    let unbounded = paddle::Naive::new(0.3).min_bound(f32::MIN).max_bound(f32::MAX);
    let tables = [ctr(), TableConfig::new("naive", 2).optimizer(unbounded)];
    let saved = trained(&host, &tables, 3);
    saved.set_hyperparameter("ctr", "lr", 0.123_456_79).unwrap();
    saved.set_hyperparameter("ctr", "scalar.lr", 1e-9).unwrap();
    saved.save(&dir).unwrap();
    let rules = |ps: &HeterPs| {
        let [ctr, naive] = ["ctr", "naive"].map(|name| ps.config(name).unwrap());
        [ctr.optimizer, ctr.scalar_optimizer.unwrap(), naive.optimizer]
            .map(|rule| Vec::from_iter(rule.hyperparameters().map(|(_, value)| value)))
    };
    for given in [&tables[..], &[]] {
        assert_eq!(rules(&builder(&host, given).load(&dir).unwrap()), rules(&saved));
    }
    let (checkpoint, keep) =
        (Checkpoint::open(&dir).unwrap(), Load::new().keep_hyperparameters(true));
    let kept = builder(&host, &tables).load_with(&checkpoint, &keep).unwrap();
    assert_eq!(rules(&kept), rules(&server(&host, &tables)));
    assert_eq!(state(&kept), state(&saved));
}

#[test]
fn a_life_cycle_can_be_added_or_dropped_at_a_load() {
    let (dir, host) = (scratch(), Resource::cpu(1));
    let plain = trained(&host, &[adam()], 5);
    plain.save(&dir).unwrap();
    let aging = builder(&host, &[adam().expire_after(Expiry::Steps(2))]).load(&dir).unwrap();
    // Rows without a recorded use count as used at the save.
    assert_eq!(aging.shrink("adam").unwrap(), 0);
    aging.save(&dir).unwrap();
    assert_eq!(state(&builder(&host, &[adam()]).load(&dir).unwrap()), state(&plain));
}

#[test]
fn a_load_replaces_everything_and_fifty_take_no_more_memory_than_one() {
    let place = resource(2);
    let (dir, ps) = (scratch(), trained(&place, &[adam()], 3));
    ps.save(&dir).unwrap();
    let saved = state(&ps);
    let load = || {
        // The batch whose plan the table keeps is the one that follows the load.
        step_on(&ps, &batch(9));
        ps.load(&dir).unwrap();
        assert_eq!(state(&ps), saved);
        ps.memory("adam").unwrap()
    };
    let first = load();
    (0..size(50, 3)).for_each(|_| assert_eq!(load(), first));
}

#[test]
fn a_snapshot_restores_without_files() {
    let place = resource(2);
    let (saved, other) = (trained(&place, &every_kind(), 6), server(&place, &every_kind()));
    train(&other, 20..22);
    for name in saved.table_names() {
        other.restore(name, &saved.snapshot(name).unwrap()).unwrap();
    }
    [&saved, &other].into_iter().for_each(|ps| train(ps, 6..9));
    assert_eq!(state(&other), state(&saved));
}

#[test]
fn servers_share_a_checkpoint_and_load_together_or_not_at_all() {
    use heter_ps::checkpoint::Checkpoint;
    use heter_ps::{Load, Part, Sgd};

    let dir = scratch();
    let of = |config: TableConfig| server(&Resource::cpu(1), &[config]);
    let adam = |dim| of(TableConfig::new("t", dim).optimizer(Adam::new(0.1)));
    let (a, b, names) = (adam(1), adam(2), ["other".to_owned()]);
    a.push_sparse("t", &[1], &[1.0]).unwrap();
    b.push_sparse("t", &[2], &[1.0, 2.0]).unwrap();
    let save = |parts: &[Part]| {
        HeterPs::save_together(parts, &mut Writer::lock(&dir).unwrap(), &Save::new())
    };
    assert_fails(save(&[Part::new(&a), Part::new(&b)]), "a name of its own");
    save(&[Part::new(&a), Part::new(&b).named(&names)]).unwrap();

    let (saved, first) = (Checkpoint::open(&dir).unwrap(), adam(1));
    let sgd = of(TableConfig::new("t", 2).optimizer(Sgd::new(0.1)));
    let parts = [Part::new(&first), Part::new(&sgd).named(&names)];
    assert_fails(HeterPs::load_together(&parts, &saved, &Load::new()), "the optimizer adam");
    assert_eq!(first.len("t").unwrap(), 0);
    HeterPs::load_together(&parts, &saved, &Load::new().any_optimizer(true)).unwrap();
    assert_eq!(state(&first), state(&a));
    let weights =
        |ps: &HeterPs| ps.read_rows("t", &[2]).unwrap().floats("weights").unwrap().to_vec();
    assert_eq!(weights(&sgd), weights(&b));
}

#[test]
fn tables_that_trade_their_names_are_saved_in_full() {
    use heter_ps::{Part, Save};

    let (dir, names) = (scratch(), ["x", "y"].map(|name| [name.to_owned()]));
    let of = || server(&Resource::cpu(1), &[TableConfig::new("t", 1).track_changes(true)]);
    let (servers, mut writer) = ([of(), of()], Writer::lock(&dir).unwrap());
    servers[0].assign("t", &[7], &[1.0]).unwrap();
    servers[1].assign("t", &[7], &[2.0]).unwrap();
    for (order, bases, x) in
        [([0, 1], 0, 1.0), ([0, 1], 1, 1.0), ([1, 0], 0, 2.0), ([1, 0], 1, 2.0)]
    {
        let parts = [0, 1].map(|at| Part::new(&servers[at]).named(&names[order[at]]));
        HeterPs::save_together(&parts, &mut writer, &Save::new().delta(true)).unwrap();
        let mut row = [0.0];
        HeterPs::builder().load(&dir).unwrap().lookup("x", &[7], &mut row).unwrap();
        assert_eq!((Checkpoint::open(&dir).unwrap().bases().count(), row), (bases, [x]));
    }
}

#[test]
fn a_scalar_rate_that_the_table_cannot_take_is_not_dropped() {
    let (dir, place) = (scratch(), Resource::cpu(1));
    let table = TableConfig::new("t", 2).ctr(Default::default()).optimizer(Adam::new(0.1));
    server(&place, &[table.clone().scalar_optimizer(Adam::new(0.2))]).save(&dir).unwrap();
    let (plain, saved) = (server(&place, &[table]), Checkpoint::open(&dir).unwrap());
    assert_fails(plain.load_with(&saved, &Load::new()), "a scalar optimizer of other settings");
    plain.load_with(&saved, &Load::new().keep_hyperparameters(true)).unwrap();
}
