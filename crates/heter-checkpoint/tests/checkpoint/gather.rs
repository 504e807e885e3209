//! `save` with `gather_to`, `state_type` and `max_grouped_size`.

use heter_checkpoint::{ByteSize, Mesh, SaveOptions, StateDict, StateType, Tensor, load, save};
use heter_comm::{Group, Topology, run_threads};
use serde_json::{Value, json};

use crate::sample::{assert_fails, names, scratch};

fn three<R: Send>(rank: impl Fn(usize, Group) -> R + Sync) -> Vec<R> {
    run_threads(Topology::new(1, 3).unwrap(), |group| rank(group.position(), group))
}

fn filled(len: usize) -> Tensor {
    Tensor::new(&[len], &vec![len as f32; len]).unwrap()
}

/// Rank 0 has many small tensors, rank 1 one large one, and rank 2 only the one that all have.
fn optimizer_state(rank: usize) -> StateDict {
    let lengths = [&[0, 1, 2, 3, 4, 5, 6][..], &[500], &[]][rank];
    let own = lengths.iter().map(|&len| {
        (format!("{}m{len}", if len == 3 { "master_weights/" } else { "" }), filled(len))
    });
    let mut state: StateDict =
        own.chain([("step".into(), Tensor::new(&[], &[u64::MAX]).unwrap())]).collect();
    state
        .set_value(
            "LR_Scheduler",
            &json!({"rank": rank, "lr": [0.1, -(1i64 << 40), u64::MAX, null, "é"]}),
        )
        .unwrap();
    state
}

#[test]
fn the_named_ranks_write_the_union_in_rounds_of_any_size() {
    let union: StateDict =
        (0..3).flat_map(|rank| optimizer_state(rank).tensors().clone()).collect();
    for extension in ["safetensors", "pdopt"] {
        let calls = [0, 100, 3 << 30].map(|size| {
            let folder = scratch();
            let path = |rank| folder.path().join(format!("{rank}.{extension}"));
            let options = SaveOptions::new()
                .gather_to([0, 2])
                .state_type(StateType::Opt)
                .max_grouped_size(size);
            let calls = three(|rank, group| {
                save(&optimizer_state(rank), path(rank), &options, &group).unwrap();
                group.progress().rounds
            });
            assert_eq!(names(folder.path()).len(), 2);
            for rank in [0, 2] {
                let loaded = load(path(rank)).unwrap();
                assert_eq!(loaded.tensors(), union.tensors());
                let scheduler =
                    |state: &StateDict| state.value::<Value>("LR_Scheduler").unwrap().unwrap();
                assert_eq!(scheduler(&loaded), scheduler(&optimizer_state(rank)));
            }
            calls[0]
        });
        assert!(calls[0] > calls[1] && calls[1] > calls[2], "{calls:?}");
    }
}

#[test]
fn parameters_are_written_by_the_named_rank_alone_and_without_gather_to_by_each() {
    let state = StateDict::from_iter([("w", filled(4))]);
    let gathered = SaveOptions::new().gather_to([1]).state_type(StateType::Params);
    for (options, expected) in [(gathered, &["1"][..]), (SaveOptions::new(), &["0", "1", "2"])] {
        let folder = scratch();
        three(|rank, group| {
            save(&state, folder.path().join(rank.to_string()), &options, &group).unwrap()
        });
        assert_eq!(names(folder.path()), expected);
        assert_eq!(load(folder.path().join("1")).unwrap(), state);
    }
}

#[test]
fn a_gather_that_would_lose_state_fails_on_all_ranks() {
    let to_first = SaveOptions::new().gather_to([0]);
    let opt = to_first.clone().state_type(StateType::Opt);
    for (options, words) in [
        (to_first.clone(), "needs a state_type"),
        (to_first.state_type(StateType::Params), "disagree on the parameters"),
        (opt.clone().gather_to([3]), "must name some of the 3 ranks"),
        (opt.clone().mesh(Mesh::data(1).tensor(3)), "use save_for_auto_inference"),
        (opt, "'w' differs between ranks 0 and 1"),
    ] {
        let folder = scratch();
        three(|rank, group| {
            let state = StateDict::from_iter([("w", filled(rank))]);
            assert_fails(save(&state, folder.path().join("out"), &options, &group), words);
        });
        assert_eq!(names(folder.path()), [""; 0]);
    }
}

#[test]
fn a_pickle_that_would_not_load_whole_is_not_saved() {
    let folder = scratch();
    let path = folder.path().join("state.pdopt");
    let good = StateDict::from_iter([("master_weights/w", filled(2))]);
    save(&good, &path, &SaveOptions::new(), &Group::alone()).unwrap();
    for (name, value, words) in [
        ("log", json!("x".repeat(2 << 20)), "would not load"),
        ("tree", (0..40).fold(json!(1), |inner, _| json!([inner])), "nested too deeply"),
        ("master_weights", json!(1), "'master_weights' is taken"),
    ] {
        let mut state = good.clone();
        state.set_value(name, &value).unwrap();
        assert_fails(save(&state, &path, &SaveOptions::new(), &Group::alone()), words);
        assert_eq!(load(&path).unwrap(), good);
        assert_eq!(names(folder.path()), ["state.pdopt"]);
    }
}

#[test]
fn sizes_count_bytes_in_powers_of_1024() {
    for (text, bytes) in [("7", 7), ("2K", 2048), ("5M", 5 << 20), ("3G", 3 << 30)] {
        assert_eq!(text.parse::<ByteSize>().unwrap(), ByteSize(bytes));
    }
    for text in ["", "G", "1.5G", "-1", "3T", "99999999999999G"] {
        assert_fails(text.parse::<ByteSize>(), "is not a size");
    }
}
