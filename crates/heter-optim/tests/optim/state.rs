//! The state of a table's rows: batched updates, moving rows in and out, offload and reload.

use heter_optim::{Adagrad, Adam, Error, Optimizer, State};
use heter_table::{Column, Records, Row};

use crate::{bits, every_rule, wave};

/// A `State` and its weights, beside the same rows kept as plain vectors.
struct Twins {
    state: State,
    weights: Column<f32>,
    plain: Vec<(Vec<f32>, Vec<Vec<f32>>)>,
}

impl Twins {
    fn new(optimizer: Optimizer, dim: usize, rows: u32) -> Self {
        let state = State::new(optimizer, dim).unwrap();
        let mut twins = Self { state, weights: Column::new(dim), plain: Vec::new() };
        twins.grow(rows);
        twins
    }

    fn grow(&mut self, rows: u32) {
        let added: Vec<Row> = (self.plain.len() as u32..rows).map(Row).collect();
        self.state.reserve(rows as usize).unwrap();
        self.weights.reserve(rows as usize).unwrap();
        self.plain.resize(rows as usize, (vec![0.0; self.weights.width()], Vec::new()));
        self.reset(&added);
    }

    fn reset(&mut self, rows: &[Row]) {
        // SAFETY: one thread does all the work.
        unsafe { self.state.reset(&heter_table::internal::Workers::default(), rows) };
        for row in rows.iter().filter(|&&row| row != Row::NONE) {
            self.plain[row.index()].1 = self.state.optimizer().initial_state(self.weights.width());
        }
    }

    /// Steps every `stride`th row from the last down, in blocks as a table does.
    fn step(&mut self, stride: usize) {
        let rows: Vec<Row> = (0..self.plain.len() as u32).rev().step_by(stride).map(Row).collect();
        let dim = self.weights.width();
        let grads: Vec<_> = rows.iter().map(|row| wave(dim, row.index() + stride)).collect();
        for (row, grad) in rows.iter().zip(&grads) {
            let (weights, state) = &mut self.plain[row.index()];
            self.state.optimizer().step(weights, grad, state).unwrap();
        }
        let grads: Vec<&[f32]> = grads.iter().map(Vec::as_slice).collect();
        let overflowed = |at| panic!("row {at} overflowed");
        let updater = self.state.updater(&mut self.weights);
        for (block, grads) in grads.chunks(16).enumerate() {
            // SAFETY: the rows are reserved, and there is one thread.
            unsafe { updater.apply(&rows[block * 16..], grads, &overflowed, &Default::default()) };
        }
    }

    fn read(&self, rows: &[Row]) -> Records {
        let mut records = Records::new(self.state.fields("x."));
        records.resize(rows.len());
        self.state.read(rows, "x.", &mut records).unwrap();
        records
    }

    /// Gives each of `to` the state that the matching one of `from` has now.
    fn copy(&mut self, from: &[Row], to: &[Row]) {
        self.state.write(to, "x.", &self.read(from)).unwrap();
        let before = self.plain.clone();
        for (from, to) in from.iter().zip(to).filter(|&(_, &to)| to != Row::NONE) {
            self.plain[to.index()].1 = before[from.index()].1.clone();
        }
    }

    #[track_caller]
    fn check(&self) {
        let all = (0..self.plain.len() as u32).rev().map(Row);
        for rows in [all.clone().collect::<Vec<_>>(), all.step_by(37).chain([Row(0); 2]).collect()]
        {
            let context = format!("{:?}, dim {}", self.state.optimizer(), self.weights.width());
            let plain = || rows.iter().map(|row| &self.plain[row.index()]);
            for (piece, (field, words)) in self.read(&rows).columns().enumerate() {
                let expected: Vec<u32> =
                    plain().flat_map(|(_, state)| bits(&state[piece])).collect();
                assert!(words == expected, "{} of {context}", field.name);
            }
            for (&row, (weights, _)) in rows.iter().zip(plain()) {
                assert_eq!(bits(self.weights.get(row)), bits(weights), "{context}");
            }
        }
    }
}

#[test]
fn a_batch_gives_the_bits_of_one_row_at_a_time_at_every_width() {
    for optimizer in every_rule() {
        for dim in [1, 2, 4, 7, 8, 13, 16, 32, 33, 64, 128, 1024] {
            let mut twins = Twins::new(optimizer.clone(), dim, 40);
            [1, 3, 2].into_iter().for_each(|stride| twins.step(stride));
            twins.check();
        }
    }
}

#[test]
fn rows_are_reset_grown_read_and_written_alike_in_memory_and_offloaded() {
    for optimizer in every_rule() {
        for offload in [false, true] {
            let mut twins = Twins::new(optimizer.clone(), 7, 100);
            twins.step(1);
            if offload {
                twins.state.offload(None).unwrap();
            }
            twins.check();
            twins.reset(&[Row(3), Row::NONE, Row(64), Row(65)]);
            twins.grow(300);
            twins.check();
            let from = [10, 11, 12, 13, 14, 15, 3].map(Row);
            twins.copy(&from, &[Row(64), Row(250), Row::NONE, Row(249), Row(5), Row(5), Row(6)]);
            twins.reset(&[Row(249)]);
            twins.check();
            assert_eq!(twins.state.is_offloaded(), offload);
            twins.state.reload().unwrap();
            twins.step(1);
            twins.check();
        }
    }
}

#[test]
fn offload_frees_the_columns_and_leaves_no_file_to_clean_up() {
    let dir = tempfile::tempdir().unwrap();
    // Several blocks of the file, the last one partial.
    let mut twins = Twins::new(Adam::new(0.1).into(), 128, 2500);
    twins.step(2);
    let bytes = 2500 * (2 * 128 + 2) * 4;
    let sizes = |state: &State| (state.resident_bytes(), state.offloaded_bytes());
    assert_eq!(sizes(&twins.state), (bytes, 0));
    for _ in 0..2 {
        twins.state.offload(Some(dir.path())).unwrap();
        assert_eq!(sizes(&twins.state), (0, bytes));
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    let all: Vec<Row> = (0..2500).map(Row).collect();
    twins.copy(&all[1..], &all[..2499]);
    twins.check();
    for _ in 0..2 {
        twins.state.reload().unwrap();
        assert_eq!(sizes(&twins.state), (bytes, 0));
    }
    twins.check();
}

#[test]
fn a_failed_offload_names_the_folder_and_keeps_the_state() {
    let dir = tempfile::tempdir().unwrap();
    let mut twins = Twins::new(Adam::new(0.1).into(), 4, 10);
    twins.step(1);
    let error = twins.state.offload(Some(&dir.path().join("missing"))).unwrap_err();
    assert!(matches!(error, Error::Offload { .. }) && error.to_string().contains("missing"));
    assert!(!twins.state.is_offloaded());
    twins.step(1);
    twins.check();
}

#[test]
fn a_row_created_while_offloaded_keeps_the_initial_state_of_that_moment() {
    let mut twins = Twins::new(Adagrad::new(0.1).initial_accumulator(1.0).into(), 3, 2);
    twins.state.offload(None).unwrap();
    twins.grow(70);
    twins.state.set_hyperparameter("initial_accumulator", 2.0).unwrap();
    twins.grow(72);
    twins.state.reload().unwrap();
    let sums = twins.read(&[Row(69), Row(70)]);
    assert_eq!(sums.floats("x.state.sum").unwrap(), [1.0, 1.0, 1.0, 2.0, 2.0, 2.0]);
    twins.check();
}

#[test]
fn records_of_another_rule_or_width_are_refused_whole() {
    let mut twins = Twins::new(Adam::new(0.1).into(), 4, 2);
    twins.step(1);
    let adam = twins.state.optimizer().clone();
    let lacking = adam.state_fields("x.", 4)[..3].to_vec();
    for (fields, named) in [(adam.state_fields("x.", 5), "x.state.m"), (lacking, "beta2_power")] {
        let mut records = Records::new(fields);
        records.resize(1);
        let error = twins.state.write(&[Row(0)], "x.", &records).unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
    twins.check();
}
