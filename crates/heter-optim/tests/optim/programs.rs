//! Rules as data: the interpreter beside compiled rules, and beside a scalar evaluation.

use heter_optim::{Num, Optimizer, Program, RowView, Rule, Spec, State};
use heter_table::{Records, Row, Table, owner_hash};
use serde_json::{Value, json};

use crate::{bits, every_rule, wave};

/// Uses what no built-in rule does: loops that feed each other, swapped state, constant folds.
struct Tangle;

impl Rule for Tangle {
    fn spec(&self) -> Spec {
        let spec = Spec::new("tangle").hyperparameter("lr", 0.25, ..);
        spec.per_element("a", 1.0).per_element("b", "lr").per_row("p", 2.0).per_row("q", 3.0)
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let ([lr], [p, q]) = (row.hyper(), row.state());
        row.set_state([q, p]);
        row.each(|w, g, [a, b]| (*w, *a, *b) = (*a, *b, *w - g.sign() * lr));
        let norm = row.sum(|w, _, [a, _]| w * w + a.abs()).sqrt().min(f32::INFINITY);
        let third = (R::Num::from(-1.0).abs() / 3.0).min(0.5);
        row.each(|w, _, [_, _]| *w = -*w / norm + third);
        let [p, q] = row.state();
        row.set_state([p, q + row.mean(|w, _, [_, _]| w) + row.sum(|_, _, [_, _]| lr)]);
    }
}

/// The rule of `optimizer`, by way of JSON.
fn stored(optimizer: &Optimizer) -> Optimizer {
    let json = serde_json::to_string(optimizer.program().unwrap()).unwrap();
    let program: Program = serde_json::from_str(&json).unwrap();
    assert_eq!(&program, optimizer.program().unwrap());
    Optimizer::from_program(program, optimizer.hyperparameters()).unwrap()
}

const ROWS: usize = 150;
const STEPS: usize = 3;

/// Each row's first weights, and then its weights and state after a few steps in a table.
fn trained(optimizer: &Optimizer, dim: usize) -> (Vec<f32>, Vec<Vec<u32>>) {
    let (mut table, keys) = (Table::builder(dim).build().unwrap(), Vec::from_iter(0..ROWS as u64));
    let (mut state, first) = (State::new(optimizer.clone(), dim).unwrap(), wave(ROWS * dim, 9));
    table.assign(&keys, &first).unwrap();
    for step in 0..STEPS {
        // A random program may overflow, which leaves the row as it was.
        _ = table.push_with(&keys, None, &wave(ROWS * dim, step), &mut state);
    }
    let (mut weights, mut records) = (first.clone(), Records::zeroed(state.fields(""), &keys));
    table.lookup(&keys, None, &mut weights).unwrap();
    state.read(&Vec::from_iter((0..ROWS as u32).map(Row)), "", &mut records).unwrap();
    let row = |at: usize| {
        let state =
            records.columns().flat_map(|(field, all)| &all[at * field.width..][..field.width]);
        bits(&weights[at * dim..][..dim]).into_iter().chain(state.copied()).collect()
    };
    (first, (0..ROWS).map(row).collect())
}

#[test]
fn every_rules_program_gives_the_bits_of_its_code() {
    for mut optimizer in every_rule().chain([Tangle.into()]) {
        // A default of zero would hide the operations that it multiplies.
        for (name, _) in optimizer.clone().hyperparameters().filter(|&(_, value)| value == 0.0) {
            optimizer.set(name, 0.03).unwrap();
        }
        let pair = [stored(&optimizer), optimizer];
        for dim in [1, 4, 7, 8, 16, 33, 64, 600] {
            assert!(trained(&pair[0], dim) == trained(&pair[1], dim), "{pair:?} at dim {dim}");
            let [program, code] = pair.each_ref().map(|optimizer| {
                let (mut weights, mut state) = (wave(dim, 0), optimizer.initial_state(dim));
                optimizer.step(&mut weights, &wave(dim, 1), &mut state).unwrap();
                bits(&[weights, state.concat()].concat())
            });
            assert_eq!(program, code, "{pair:?} on slices of {dim}");
        }
    }
}

/// A program with two pieces of each kind of state, as JSON.
fn random_program(seed: u64) -> Value {
    let mut draws = (0..).map(|at| owner_hash(seed << 32 | at) as usize);
    let mut below = |end: usize| draws.next().unwrap() % end;
    let inputs = json!([
        "weight", "grad", {"element_state": 0}, {"element_state": 1},
        {"row_state": 0}, {"row_state": 1}, {"hyper": 0}, "dim", {"constant": "0.5"}
    ]);
    let mut ops = inputs.as_array().unwrap().clone();
    let mut per_row = Vec::from_iter(4..ops.len());
    #[rustfmt::skip]
    let kinds = [
        ("neg", 1), ("sqrt", 1), ("abs", 1), ("sum", 1), ("add", 2), ("add", 2), ("sub", 2),
        ("mul", 2), ("mul", 2), ("div", 2), ("if_less", 4), ("if_at_most", 4), ("if_equal", 4),
    ];
    for _ in 0..below(60) {
        let (name, count) = kinds[below(kinds.len())];
        // Reading recent values makes the chains that the interpreter fuses.
        let recent = if below(2) == 0 { 3 } else { ops.len() };
        let from = Vec::from_iter((0..count).map(|_| ops.len() - 1 - below(recent)));
        if name == "sum" || from.iter().all(|id| per_row.contains(id)) {
            per_row.push(ops.len());
        }
        ops.push(if count == 1 { json!({name: from[0]}) } else { json!({name: from}) });
    }
    let elements = [ops.len() - 1, below(ops.len()), below(ops.len())];
    let rows = [per_row[per_row.len() - 1], per_row[below(per_row.len())]];
    json!({
        "name": "random", "hyperparameters": [{"name": "h", "range": "[0, 1]"}],
        "per_element": [["a", 1.5], ["b", "h"]], "per_row": [["p", 2.0], ["q", -1.0]],
        "divide_by_show": false, "ops": ops, "results": ([&elements[..], &rows].concat()),
    })
}

/// One step of a row, whose weights and four pieces of state are each given for every element.
fn evaluate(program: &Value, row: &[Vec<f32>], grads: &[f32]) -> Vec<Vec<f32>> {
    let (dim, mut values) = (grads.len(), vec![row[0].clone(), grads.to_vec()]);
    values.extend(row[1..].iter().cloned().chain([0.25, dim as f32, 0.5].map(|x| vec![x; dim])));
    let ids = |list: &Value| match list.as_array() {
        Some(all) => Vec::from_iter(all.iter().map(|id| id.as_u64().unwrap() as usize)),
        None => vec![list.as_u64().unwrap() as usize],
    };
    for op in &program["ops"].as_array().unwrap()[values.len()..] {
        let (name, from) = op.as_object().unwrap().iter().next().unwrap();
        let from = ids(from);
        let mut l = [0.0f32; 8];
        values[from[0]].iter().enumerate().for_each(|(at, term)| l[at % 8] += term);
        let element = |at: usize| {
            let [a, b, x, y] = [0, 1, 2, 3].map(|input| values[from[input % from.len()]][at]);
            let pick = |holds| if holds { x } else { y };
            match name.as_str() {
                "neg" => -a,
                "sqrt" => a.sqrt(),
                "abs" => a.abs(),
                "sum" => ((l[0] + l[4]) + (l[2] + l[6])) + ((l[1] + l[5]) + (l[3] + l[7])),
                "add" => a + b,
                "sub" => a - b,
                "mul" => a * b,
                "div" => a / b,
                "if_less" => pick(a < b),
                "if_at_most" => pick(a <= b),
                _ => pick(a == b),
            }
        };
        values.push((0..dim).map(element).collect());
    }
    ids(&program["results"]).into_iter().map(|id| values[id].clone()).collect()
}

#[test]
fn seeded_random_programs_agree_with_a_scalar_evaluation() {
    let (mut applied, mut undone) = (0, 0);
    for seed in 0..300 {
        let (json, dim) = (random_program(seed), [1, 5, 8, 16, 19, 64][seed as usize % 6]);
        let program = serde_json::from_value(json.clone()).unwrap();
        let (first, found) =
            trained(&Optimizer::from_program(program, [("h", 0.25)]).unwrap(), dim);
        let grads = Vec::from_iter((0..STEPS).map(|step| wave(ROWS * dim, step)));
        for at in (0..ROWS).step_by(7) {
            let mut row = vec![first[at * dim..][..dim].to_vec()];
            row.extend([1.5, 0.25, 2.0, -1.0].map(|x| vec![x; dim]));
            for grads in &grads {
                let next = evaluate(&json, &row, &grads[at * dim..][..dim]);
                match next.iter().flatten().all(|x| x.is_finite()) {
                    true => (row, applied) = (next, applied + 1),
                    false => undone += 1,
                }
            }
            let expected = [row[..3].concat(), vec![row[3][0], row[4][0]]].concat();
            assert_eq!(found[at], bits(&expected), "row {at} of {json}");
        }
    }
    assert!(applied > 5000 && undone > 500, "{applied} updates were applied, {undone} undone");
}

#[test]
fn a_stored_program_is_checked() {
    let sums = Vec::from_iter([json!("grad")].into_iter().chain(vec![json!({"sum": 0}); 33]));
    for (field, value, words) in [
        ("ops", json!([{"neg": 0}]), "operation 0, Neg(0), reads what is not"),
        ("ops", json!([{"hyper": 1}]), "Hyper(1), reads what is not"),
        ("ops", json!([{"constant": "1; evil()"}]), "invalid float"),
        ("ops", json!(["exp"]), "unknown variant"),
        ("ops", json!(vec!["grad"; 2049]), "2049 operations, above the limit of 2048"),
        ("ops", json!(sums), "33 sums"),
        ("results", json!([0, 0]), "must have 5 results"),
        ("results", json!([0, 0, 0, 4, 999]), "must have 5 results"),
        ("results", json!([0, 0, 0, 4, 1]), "'q' gets an element's value"),
        ("name", json!("a\n#include"), "'a\\n#include' must be ASCII"),
        ("per_row", json!([["p", 1e39], ["q", 0]]), "'p' starts at inf"),
        ("per_row", json!([["p", "x"], ["q", 0]]), "'x', which is not declared"),
    ] {
        let mut json = random_program(1);
        json[field] = value;
        let error = serde_json::from_value::<Program>(json).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    let program: Program = serde_json::from_value(random_program(1)).unwrap();
    let error = Optimizer::from_program(program, []).unwrap_err().to_string();
    assert!(error.contains("'h' was given no value"), "{error}");
}
