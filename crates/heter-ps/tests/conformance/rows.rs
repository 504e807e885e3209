//! Rows that are set and read outright.

use heter_ps::{Adam, Dtype, Eviction, Field, Limit, Records, Staging, TableConfig, field};

use crate::backend::{server, size};
use crate::data::{Draw, T, assert_refused, lookup, push_ones, range, tally};
use crate::model::{Setup, quick_ctr};
use crate::spans;

#[test]
fn build_ps_routes_keys_and_keeps_the_last_of_each_whatever_the_staging() {
    for ctr in [None, Some(quick_ctr())] {
        let (setup, draw) = (Setup { ctr, shards: 3, ..Setup::default() }, &mut Draw(1));
        let all = draw.population(size(500, 30));
        let (keys, assigned) = (draw.keys(2 * all.len(), &all), setup.server());
        let values = draw.floats(keys.len() * setup.width());
        assigned.assign(T, &keys, &values).unwrap();
        assert!(values.ends_with(&lookup(&assigned, &keys[keys.len() - 1..])));
        for (rows, streams) in [(7, 1), (7, 2), (size(1, 20), 5), (usize::MAX, usize::MAX)] {
            let (ps, staging) = (setup.server(), Staging::default().chunk_size(rows));
            ps.build_ps(T, &keys, &values, staging.stream_num(streams)).unwrap();
            assert!(ps.snapshot(T).unwrap() == assigned.snapshot(T).unwrap(), "{rows} {streams}");
        }
    }
}

#[test]
fn chunk_size_cuts_the_rows_and_a_second_stream_fills_ahead() {
    let name = "traced staging";
    let (ps, caller) = (server(2, TableConfig::new(name, 1)), std::thread::current().id());
    spans::take(name);
    for (rows, streams, expected) in [(4, 1, &[true; 3][..]), (4, 2, &[false; 3]), (10, 2, &[true])]
    {
        let staging = Staging::default().chunk_size(rows).stream_num(streams);
        ps.build_ps(name, &range(0..10), &[1.0; 10], staging).unwrap();
        let chunks = spans::take(name).into_iter().filter(|&(phase, _)| phase == "stage");
        let by_caller: Vec<bool> = chunks.map(|(_, thread)| thread == caller).collect();
        assert_eq!(by_caller, expected, "{staging:?}");
    }
}

#[test]
fn build_ps_stores_nothing_if_its_last_chunk_is_at_fault() {
    let ps = server(2, tally(1).limit(Limit::rows(3), Eviction::Lru));
    let staging = Staging::default().chunk_size(1);
    assert_refused(ps.build_ps(T, &[1, 2], &[1.0, f32::NAN], staging), &["key 2", "NaN"]);
    assert_refused(ps.build_ps(T, &[1, 2, 3, 4], &[1.0; 4], staging), &["needs 4 rows"]);
    assert_refused(ps.build_ps(T, &[1], &[1.0], staging.chunk_size(0)), &["'chunk_size'"]);
    assert_refused(ps.build_ps(T, &[1], &[1.0], staging.stream_num(0)), &["'stream_num'"]);
    assert_eq!(ps.len(T).unwrap(), 0);
}

#[test]
fn whole_rows_carry_training_on_in_another_table() {
    let [from, to] = [1, 3].map(|shards| server(shards, tally(3).optimizer(Adam::new(0.1))));
    push_ones(&from, &[1, 2, 2]);
    let rows = from.read_rows(T, &[2, 9, 1]).unwrap();
    assert_eq!(rows.keys(), [2, 1]);
    to.write_rows(T, &rows).unwrap();
    for ps in [&from, &to] {
        push_ones(ps, &[1, 1, 2]);
    }
    assert_eq!(to.read_rows(T, &[1, 2]).unwrap(), from.read_rows(T, &[1, 2]).unwrap());
}

#[test]
fn writing_one_field_leaves_the_others_and_gives_a_new_row_its_first_values() {
    let ps = server(2, TableConfig::new(T, 1).init(heter_ps::Init::Constant(3.0)));
    ps.assign(T, &[1], &[7.0]).unwrap();
    let mut state = Records::zeroed([Field::new("state.sum", Dtype::F32, 1)], &[1, 2, 1]);
    state.floats_mut("state.sum").unwrap().copy_from_slice(&[4.0, 5.0, 6.0]);
    ps.write_rows(T, &state).unwrap();
    let rows = ps.read_rows(T, &[1, 2]).unwrap();
    assert_eq!(rows.floats(field::WEIGHTS).unwrap(), [7.0, 3.0]);
    assert_eq!(rows.floats("state.sum").unwrap(), [6.0, 5.0]);
}
