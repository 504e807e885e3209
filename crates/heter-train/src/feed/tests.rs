use heter_data::{Dataset, Options};

use super::window::WINDOW_EXAMPLES;
use super::*;

/// `examples` examples with one key each, all different.
fn span(examples: usize) -> (Span, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let lines: String = (0..examples).map(|at| format!("{},{at}\n", at % 2)).collect();
    std::fs::write(&file, format!("label,id\n{lines}")).unwrap();
    (Span::of(Dataset::open([&file], &Options::new()).unwrap(), 0..u64::MAX), file)
}

fn once(span: Span) -> Route {
    Route { span, shuffle: None, from: Position::default(), epochs: 1 }
}

fn start(route: Route, batch: usize) -> Feed {
    let (start, share) = (
        route.catch_up().unwrap(),
        Share { batch, rank: 0, ranks: 1, joins_rows: true, tapers: false },
    );
    Feed::start(route, start, share, Arc::default()).unwrap()
}

fn batches(route: Route, size: usize) -> Vec<(Vec<u64>, Position)> {
    let mut feed = start(route, size);
    let mut batch = StepBatch::default();
    let next = || feed.next(&mut batch).unwrap().map(|at| (batch.keys.clone(), at));
    std::iter::from_fn(next).collect()
}

fn keys(route: Route, size: usize) -> Vec<u64> {
    batches(route, size).into_iter().flat_map(|(keys, _)| keys).collect()
}

fn shuffled(span: &Span, seed: u64, from: Position) -> Route {
    Route { span: span.clone(), shuffle: Some(seed), from, epochs: 2 }
}

#[test]
fn each_epoch_is_another_permutation_whatever_the_batch_size() {
    for examples in [257, WINDOW_EXAMPLES, WINDOW_EXAMPLES + 1] {
        let (span, _file) = span(examples);
        let mut plain = keys(once(span.clone()), 1000);
        let both = keys(shuffled(&span, 1, Position::default()), 256);
        assert_eq!((plain.len(), both.len()), (examples, 2 * examples));
        assert!(both == keys(shuffled(&span, 1, Position::default()), 77));
        assert!(both != keys(shuffled(&span, 2, Position::default()), 256));
        let (first, second) = both.split_at(examples);
        assert!(first != second && first != plain);
        plain.sort_unstable();
        for mut epoch in [first.to_vec(), second.to_vec()] {
            epoch.sort_unstable();
            assert!(epoch == plain);
        }
    }
}

#[test]
fn a_feed_continues_from_any_position() {
    for (examples, size) in [(WINDOW_EXAMPLES, 1 << 15), (WINDOW_EXAMPLES + 9000, 24_000)] {
        let (span, _file) = span(examples);
        let all = batches(shuffled(&span, 1, Position::default()), size);
        for (at, (_, position)) in all.iter().enumerate() {
            assert!(batches(shuffled(&span, 1, *position), size) == all[at + 1..], "{at}");
        }
    }
}

#[test]
fn data_that_fits_one_window_is_read_once() {
    let (span, file) = span(300);
    let mut feed = start(Route { epochs: 200, ..once(span) }, 300);
    let mut batch = StepBatch::default();
    feed.next(&mut batch).unwrap();
    let first = batch.keys.clone();
    std::fs::write(&file, "label,id\n1,7\n").unwrap();
    for _ in 1..200 {
        assert!(feed.next(&mut batch).unwrap().is_some() && batch.keys == first);
    }
}

#[test]
fn a_span_gives_its_own_examples_in_order() {
    let (whole, _file) = span(300);
    let part = |examples| Span::of(whole.0[0].0.clone(), examples).0;
    let all = keys(once(whole.clone()), 50);
    assert_eq!(keys(once(Span(part(100..228))), 50), all[100..228]);
    assert_eq!(keys(once(Span([part(0..70), part(70..u64::MAX)].concat())), 50), all);
}

/// Saved runs resume into these.
#[test]
fn the_shuffle_and_the_digest_never_change() {
    let (span, _file) = span(WINDOW_EXAMPLES + 100);
    let all = batches(shuffled(&span, 1, Position::default()), 1000);
    let order =
        all.iter().flat_map(|(keys, _)| keys).fold(0u64, |sum, key| sum.rotate_left(1) ^ key);
    let seen = serde_json::to_value(all.last().unwrap().1.seen).unwrap();
    assert_eq!((order, seen["digest"].as_u64()), (13067909162862804515, Some(5908397864947885878)));
}

#[test]
fn ragged_examples_keep_their_features_when_rows_are_joined() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let lines = "1 0:1:1 1:2:1\n0 1:2:1\n1\n0 0:1:0.5 1:3:1\n1 0:4:0.5 1:2:1\n0 1:3:2 0:1:1\n";
    std::fs::write(&file, lines).unwrap();
    let (data, mut read) = (Dataset::open([&file], &Options::new()).unwrap(), Default::default());
    data.reader().read(&mut read, usize::MAX).unwrap();

    let mut feed = start(once(Span::of(data, 0..u64::MAX)), 4);
    let (mut all, mut batch) = (StepBatch::default(), StepBatch::default());
    while feed.next(&mut batch).unwrap().is_some() {
        all.append(&batch);
    }
    assert_eq!(all.keys.len(), 3 + 4);
    all.join_rows(&mut Dedup::default()).unwrap();
    let keys: Vec<_> = all.rows.iter().map(|&row| all.keys[row as usize]).collect();
    assert_eq!((all.keys.len(), &keys[..], &all.labels[..]), (4, read.keys(), read.labels()));
    assert_eq!(
        (&all.offsets[..], &all.slots[..], &all.values[..]),
        (read.offsets(), read.slots(), read.values())
    );
}
