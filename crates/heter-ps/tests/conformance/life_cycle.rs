//! Admission, limits, eviction and expiry.

use heter_ps::checkpoint::Checkpoint;
use heter_ps::{Adagrad, Ctr, Eviction, Expiry, HeterPs, Init, Limit, Load, Pull, TableConfig};

use crate::backend::{builder, server, size};
use crate::data::{T, assert_refused, lookup, pull, push, push_ones, range, tally};

fn limited(rows: usize, eviction: Eviction) -> TableConfig {
    tally(1).limit(Limit::rows(rows), eviction).report_evicted(true)
}

fn evicted(ps: &HeterPs) -> Vec<u64> {
    ps.take_evicted(T).unwrap()
}

#[test]
fn lru_evicts_the_row_whose_last_use_is_oldest() {
    let ps = server(3, limited(4, Eviction::Lru));
    (1..=4).for_each(|key| push_ones(&ps, &[key]));
    pull(&ps, &[1]);
    ps.assign(T, &[2], &[0.0]).unwrap();
    lookup(&ps, &[3]);
    (5..=8).for_each(|key| push_ones(&ps, &[key]));
    assert_eq!(evicted(&ps), [3, 4, 1, 2]);
    assert_eq!(evicted(&ps), [0; 0]);
}

#[test]
fn lfu_evicts_the_row_with_the_fewest_pushes_and_of_equals_the_lowest_key() {
    let ps = server(3, limited(4, Eviction::Lfu));
    push_ones(&ps, &[1, 2, 3, 3, 3, 4]);
    push_ones(&ps, &[1]);
    pull(&ps, &[2, 3]);
    push_ones(&ps, &[1]);
    pull(&ps, &[8, 9]);
    assert_eq!(evicted(&ps), [2, 3]);
}

#[test]
fn rows_pulled_since_the_last_push_go_last() {
    for table in [limited(3, Eviction::Lfu), limited(3, Eviction::Score).ctr(Ctr::default())] {
        let ps = server(2, table.evict_at_once(3));
        push_ones(&ps, &[1, 2, 3]);
        push_ones(&ps, &[2, 3]);
        pull(&ps, &[1]);
        pull(&ps, &[8]);
        assert_eq!(evicted(&ps), [2, 3]);
        pull(&ps, &[9]);
        pull(&ps, &[10]);
        assert!(!evicted(&ps).is_empty(), "they go if no other can");
    }
}

#[test]
fn lfu_lets_go_of_keys_that_were_hot_long_ago() {
    let ps = server(2, limited(8, Eviction::Lfu));
    (0..20).for_each(|_| push_ones(&ps, &range(0..6)));
    (0..200).for_each(|step| push_ones(&ps, &[100 + step % 6, 100 + (step + 3) % 6]));
    let kept = ps.keys(T).unwrap();
    assert!((100..106).all(|key| kept.contains(&key)), "{kept:?}");
}

#[test]
fn eviction_by_score_takes_the_lowest() {
    let ps = server(3, limited(3, Eviction::Score).ctr(Ctr::default()));
    let rows = [[5.0, 0.0, 0.0, 0.0], [1.0, 1.0, 0.0, 0.0], [-4.0, 0.0, 0.0, 0.0]];
    push(&ps, &[1, 2, 3], rows.as_flattened());
    pull(&ps, &[8]);
    pull(&ps, &[8, 9]);
    assert_eq!(evicted(&ps), [3, 1]);
}

#[test]
fn refuse_keeps_the_table_whole_and_training() {
    let ps = server(3, limited(3, Eviction::Refuse));
    push_ones(&ps, &[1, 2]);
    let (before, words) = (ps.snapshot(T).unwrap(), ["2 new keys", "2 of 3 rows"]);
    assert_refused(ps.pull_sparse(T, &[1, 3, 4], &mut [0.0; 3]), &words);
    assert_refused(ps.push_sparse(T, &[1, 3, 4], &[1.0; 3]), &words);
    assert_refused(ps.assign(T, &[1, 3, 4], &[1.0; 3]), &words);
    assert_eq!(ps.snapshot(T).unwrap(), before);
    push_ones(&ps, &[1, 3, 3]);
    assert_eq!(lookup(&ps, &[1, 2, 3]), [-2.0, -1.0, -2.0]);
}

#[test]
fn a_full_table_evicts_alike_at_any_shard_count_and_a_batch_cannot_evict_itself() {
    for (shards, eviction) in [(1, Eviction::Lru), (2, Eviction::Lfu), (7, Eviction::Lru)] {
        let ps = server(shards, limited(4096, eviction));
        range(0..6000).chunks(1000).for_each(|keys| push_ones(&ps, keys));
        assert_eq!((evicted(&ps), ps.keys(T).unwrap()), (range(0..1904), range(1904..6000)));
        let (before, keys) = (ps.snapshot(T).unwrap(), range(5000..15_000));
        let words = ["needs 10000 rows", "limit of 4096"];
        assert_refused(ps.push_sparse(T, &keys, &vec![1.0; keys.len()]), &words);
        assert_refused(ps.pull_sparse(T, &keys, &mut vec![0.0; keys.len()]), &words);
        assert!(ps.snapshot(T).unwrap() == before);
    }
}

#[test]
fn no_row_of_the_current_call_is_evicted() {
    let ps = server(2, limited(3, Eviction::Lfu).evict_at_once(3));
    pull(&ps, &[1, 2]);
    push_ones(&ps, &[3]);
    let (first, second) = (&mut [0.0; 2], &mut [0.0; 4]);
    ps.pull_many(&mut [Pull::new(T, &[4, 4], first), Pull::new(T, &[1, 2, 1, 2], second)]).unwrap();
    assert_eq!(ps.keys(T).unwrap(), [1, 2, 4]);
}

#[test]
fn evict_at_once_is_a_thirty_second_of_the_limit_unless_given() {
    let table = || limited(64, Eviction::Lru);
    for (table, victims) in [(table(), 2), (table().evict_at_once(10), 10)] {
        let ps = server(2, table);
        pull(&ps, &range(0..64));
        pull(&ps, &[64]);
        assert_eq!(evicted(&ps), range(0..victims));
    }
}

#[test]
fn a_limit_in_bytes_counts_the_key_the_weights_and_the_state() {
    let row_bytes = 8 + 4 * 16 + 4 * 16;
    let table = TableConfig::new(T, 16).limit(Limit::bytes(11 * row_bytes - 1), Eviction::Refuse);
    let ps = server(2, table);
    pull(&ps, &range(0..10));
    assert_refused(ps.pull_sparse(T, &[10], &mut [0.0; 16]), &["10 of 10 rows"]);
}

#[test]
fn evicted_keys_are_kept_only_if_asked_for() {
    let ps = server(1, limited(1, Eviction::Lru).report_evicted(false));
    (0..3).for_each(|key| push_ones(&ps, &[key]));
    assert_eq!((evicted(&ps), ps.counters(T).unwrap().evictions), (vec![], 2));
}

#[test]
fn freed_rows_are_reused() {
    let rows = size(4000, 200);
    let ps = server(1, tally(16).limit(Limit::rows(rows), Eviction::Lru));
    let stream = |keys: Vec<u64>| {
        keys.chunks(rows / 2).for_each(|keys| push_ones(&ps, keys));
        ps.memory(T).map(|memory| memory.host_bytes + memory.device_bytes).unwrap()
    };
    let (early, late) = (stream(range(0..4 * rows)), stream(range(4 * rows..size(100, 16) * rows)));
    assert!(late <= early + early / 10, "{early} bytes became {late}");
    let summary = ps.show_one_table(T).unwrap();
    assert!(summary.mean_probe < 2.0, "churn has worn the index: {summary}");
}

#[test]
fn the_push_that_reaches_the_count_creates_the_row_and_does_not_train_it() {
    let ps = server(3, tally(1).init(Init::Constant(10.0)).admit_after(3));
    assert_eq!(pull(&ps, &[1, 1, 1]), [0.0; 3]);
    push_ones(&ps, &[1, 1, 2, 3, 3, 3]);
    assert_eq!(pull(&ps, &[1, 2, 3]), [0.0, 0.0, 10.0]);
    push_ones(&ps, &[1, 2, 3]);
    assert_eq!(pull(&ps, &[1, 2, 3]), [10.0, 0.0, 9.0]);
    assert_eq!(ps.show_one_table(T).unwrap().waiting_keys, 1);

    ps.erase(T, &[1, 2]).unwrap();
    push_ones(&ps, &[1, 2]);
    assert_eq!(ps.keys(T).unwrap(), [3], "an erased key counts from zero");
}

#[test]
fn the_admitting_push_counts_shows_and_clicks_and_leaves_the_optimizer_fresh() {
    let table = || TableConfig::new(T, 1).optimizer(Adagrad::new(0.1)).ctr(Ctr::default());
    let (ps, plain) = (server(2, table().admit_after(2)), server(1, table()));
    push(&ps, &[7, 7], &[1.0, 1.0, 1e12, 1e12, 1.0, 0.0, 1e12, 1e12]);
    assert_eq!(lookup(&ps, &[7]), [2.0, 1.0, 0.0, 0.0]);
    push(&plain, &[7], &[2.0, 1.0, 0.0, 0.0]);
    for ps in [&ps, &plain] {
        push(ps, &[7], &[1.0, 0.0, 0.5, 0.5]);
    }
    assert_eq!(lookup(&ps, &[7]), lookup(&plain, &[7]));
}

#[test]
fn admission_counts_expire_and_have_a_bound_of_their_own() {
    let table = tally(1).admit_after(2).expire_after(Expiry::Steps(1));
    let ps = server(2, table.max_waiting(20));
    let waiting = || ps.snapshot(T).unwrap().admission.keys().to_vec();
    range(0..100).chunks(5).for_each(|keys| push_ones(&ps, keys));
    assert_eq!(waiting(), range(80..100));
    assert_eq!((ps.shrink(T).unwrap(), waiting()), (0, range(90..100)));
}

#[test]
fn a_pull_that_one_table_refuses_creates_no_row_in_another() {
    let other = TableConfig::new("other", 1);
    let ps = builder(2).table(other).table(limited(1, Eviction::Refuse)).build().unwrap();
    let (first, second) = (&mut [0.0; 2], &mut [0.0; 2]);
    let pulls = &mut [Pull::new("other", &[1, 2], first), Pull::new(T, &[1, 2], second)];
    assert_refused(ps.pull_many(pulls), &["table 't'", "2 new keys"]);
    assert_eq!(ps.snapshot("other").map(|all| (all.rows.len(), all.tick)).unwrap(), (0, 0));
}

#[test]
fn a_load_evicts_down_to_a_lower_limit_only_if_asked() {
    let (dir, ps) = (tempfile::tempdir().unwrap(), server(2, limited(10, Eviction::Lru)));
    (0..10).for_each(|key| push_ones(&ps, &[key]));
    ps.save(&dir).unwrap();
    let (saved, evict) = (Checkpoint::open(&dir).unwrap(), Load::new().evict_to_limit(true));
    let (small, full) =
        (server(3, limited(4, Eviction::Lru)), server(1, limited(4, Eviction::Refuse)));
    assert_refused(small.load(&dir), &["10 rows", "limit is 4"]);
    assert_refused(full.load_with(&saved, &evict), &["10 rows", "limit is 4"]);
    small.load_with(&saved, &evict).unwrap();
    assert_eq!((small.keys(T).unwrap(), evicted(&small)), (range(6..10), range(0..6)));
}

#[test]
fn the_limit_bounds_the_admission_counts_too() {
    let ps = server(2, limited(10, Eviction::Lru).admit_after(2));
    range(0..100).chunks(5).for_each(|keys| push_ones(&ps, keys));
    assert_eq!(ps.snapshot(T).unwrap().admission.keys(), range(90..100));
    push_ones(&ps, &[0, 95]);
    assert_eq!(ps.keys(T).unwrap(), [95]);
}

#[test]
fn admission_counts_are_part_of_the_tables_memory() {
    let (ps, keys) = (server(1, tally(1).admit_after(2)), range(0..size(50_000, 2000)));
    let before = ps.memory(T).unwrap().host_bytes;
    keys.chunks(keys.len() / 20).for_each(|keys| push_ones(&ps, keys));
    assert!(ps.memory(T).unwrap().host_bytes >= before + 20 * keys.len());
}

#[test]
fn shrink_removes_what_has_gone_too_many_steps_or_days_without_a_push() {
    for expiry in [Expiry::Steps(2), Expiry::Days(2)] {
        let ps = server(2, tally(1).expire_after(expiry).report_evicted(true));
        for key in 1..=5 {
            ps.advance_days(1);
            push_ones(&ps, &[key]);
        }
        pull(&ps, &[1, 6]);
        assert_eq!(ps.len(T).unwrap(), 6, "nothing expires by itself");
        assert_eq!((ps.shrink(T).unwrap(), evicted(&ps)), (2, vec![1, 2]), "{expiry:?}");
        assert_eq!(ps.shrink(T).unwrap(), 0);
    }
}

#[test]
fn a_lookup_can_give_what_a_pull_would_or_mark_unknown_keys() {
    use heter_ps::{Absent, Bags, Pooling, Pull, TableConfig};

    let (keys, bags) = ([1, 2, 3], Bags::new(&[0, 1, 3], Pooling::Mean));
    for table in [TableConfig::new(T, 2), TableConfig::new(T, 2).admit_after(2)] {
        let ps = server(2, table);
        ps.assign(T, &[1], &[5.0, 6.0]).unwrap();
        let [mut first, mut marked, mut pulled] = [[0.0; 4]; 3];
        for (absent, out) in [(Absent::AsPulled, &mut first), (Absent::Nan, &mut marked)] {
            ps.lookup_many_or(absent, &mut [Pull::new(T, &keys, out).bags(bags)]).unwrap();
        }
        assert_eq!(ps.len(T).unwrap(), 1);
        ps.pull_many(&mut [Pull::new(T, &keys, &mut pulled).bags(bags)]).unwrap();
        assert!(first == pulled && marked[..2] == [5.0, 6.0] && marked[2].is_nan());
    }
}

/// The index has several parts, so that the victims are found over many steps.
#[test]
fn lru_takes_exactly_the_oldest_while_rows_come_back_into_use() {
    let (rows, new) = (size(400_000, 4000), size(3000, 30));
    let ps = server(2, limited(rows, Eviction::Lru).evict_at_once(1));
    let (mut order, mut ticks) =
        (std::collections::BTreeSet::new(), std::collections::HashMap::new());
    let (draw, mut end) = (&mut crate::data::Draw(5), 0);
    let all = range(0..rows);
    for tick in 0..rows / new + 60 {
        let keys =
            [range(end..end + new), draw.keys(new / 4, &all[..(end + 1).min(rows)])].concat();
        end += new;
        pull(&ps, &keys);
        for &key in &keys {
            order.remove(&(ticks.insert(key, tick).unwrap_or(tick), key));
            order.insert((tick, key));
        }
        let excess = order.len().saturating_sub(rows);
        let mut oldest = Vec::from_iter((0..excess).map(|_| order.pop_first().unwrap().1));
        oldest.sort_unstable();
        assert!(evicted(&ps) == oldest, "tick {tick}");
    }
}
