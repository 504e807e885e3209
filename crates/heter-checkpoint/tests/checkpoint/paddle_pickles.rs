//! Pickles are data. Paddle 2.6.2 wrote those under `fixtures/paddle/auto_inference`.

use std::fs;

use heter_checkpoint::{ElementType, Export, SaveOptions, StateDict, Tensor, load, save};
use heter_comm::Group;

use crate::sample::{assert_fails, fixture, scratch};

#[test]
fn the_export_of_two_paddle_ranks_merges() {
    let export = Export::open(fixture("paddle/auto_inference/mp2")).unwrap();
    assert!(!export.is_verified());
    let tensors = export.dense_tensors().unwrap();
    let order = [
        "embedding_0.w_0",
        "linear_0.w_0",
        "linear_0.b_0",
        "linear_1.w_0",
        "linear_1.b_0",
        "linear_2.w_0",
        "linear_2.b_0",
    ];
    assert_eq!(tensors.len(), order.len());
    assert_eq!((tensors[order[0]].shape(), tensors[order[1]].shape()), (&[6, 4][..], &[4, 6][..]));
    for (index, name) in order.into_iter().enumerate() {
        let expected =
            (0..tensors[name].shape().iter().product()).map(|at: usize| (100 * index + at) as f32);
        assert_eq!(tensors[name].to_vec::<f32>().unwrap(), Vec::from_iter(expected), "{name}");
    }
}

#[test]
fn each_type_and_shape_survives() {
    use ElementType::*;
    let mut state = StateDict::new();
    for element in [Bool, U8, I8, U16, I16, F16, U32, I32, F32, U64, I64, F64] {
        for shape in [&[][..], &[0, 3], &[2, 1, 3, 1]] {
            let bytes = vec![1; element.bytes() * shape.iter().product::<usize>()];
            state.insert(
                format!("{element}{shape:?}"),
                Tensor::from_bytes(element, shape, bytes).unwrap(),
            );
        }
    }
    let folder = scratch();
    for name in ["m.pdparams", "m.safetensors"] {
        save(&state, folder.path().join(name), &SaveOptions::new(), &Group::alone()).unwrap();
        assert_eq!(load(folder.path().join(name)).unwrap(), state);
    }
}

#[test]
fn a_pickle_that_is_more_than_data_is_refused() {
    // Entry `a` is a list that holds the list before it twice, 30 times over.
    let mut doubling = b"}\x8c\x01a]\x94".to_vec();
    (0..30).for_each(|level| doubling.extend([b'h', level, 0x86, 0x94]));
    doubling.extend(b"s.");
    let deep = [&b"}\x8c\x01a)"[..], &[0x85; 100_000], b"s."].concat();
    let folder = scratch();
    for (pickle, words) in [
        (&b"cmath\nsqrt\nK\x04\x85R."[..], "it refers to math.sqrt"),
        (b"\x80\x04\x8c\x08builtins\x8c\x03len\x93.", "it refers to builtins.len"),
        (b"\x80\x04))\x81.", "instruction 0x81"),
        (b"\x80\x04\x8e\xff\xff\xff\xff\xff\xff\xff\x7f.", "more bytes are needed"),
        (b"\x80\x04X\xff\xff\xff\xff.", "a string of 4294967295 bytes"),
        (b"}\x8c\x01a]\x94h\x00as.", "nested too deeply"),
        (&deep, "nested too deeply"),
        (&doubling, "unfolds to too much data"),
        (b"}\x8c\x01aG\x7f\xf8\0\0\0\0\0\0s.", "entry 'a': it holds NaN"),
        (b"K\x01.", "does not hold a dictionary"),
        (b"", "more bytes are needed"),
    ] {
        fs::write(folder.path().join("m.pdparams"), pickle).unwrap();
        assert_fails(load(folder.path().join("m.pdparams")), words);
    }
}

#[test]
fn an_array_may_have_a_few_names_but_not_so_many_as_to_fill_the_memory() {
    let (folder, tensor) = (scratch(), Tensor::new(&[1000], &[0.5f32; 1000]).unwrap());
    let (path, state) = (folder.path().join("m.pdparams"), StateDict::from_iter([("a", tensor)]));
    save(&state, &path, &SaveOptions::new(), &Group::alone()).unwrap();
    let whole = fs::read(&path).unwrap();
    let with_aliases = |count: u8| {
        // The array is on top of the stack just before its entry is set and the pickle stops.
        let (body, end) = whole.split_at(whole.len() - 2);
        let aliases = (0..count).flat_map(|n| [0x8c, 2, b'b', b'0' + n, b'h', 0, b's']);
        fs::write(&path, [body, b"\x94", &end[..1], &Vec::from_iter(aliases), b"."].concat())
            .unwrap();
        load(&path)
    };
    assert_eq!(with_aliases(2).unwrap().tensors()["b1"], state.tensors()["a"]);
    assert_fails(with_aliases(40), "its tensors unfold to 164000 bytes");
}
