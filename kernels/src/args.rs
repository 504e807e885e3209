//! The constants and arguments of every kernel.

#![allow(missing_docs, reason = "a field that its struct's comment explains has none of its own")]

use crate::abi::{Ptr, Value, interface};

interface! {
    /// Threads in a block.
    const THREADS = 256;
    /// The most bytes that the parameters of a launch may take.
    const PARAM_BYTES = 4096;
    /// The most tables that share a launch.
    const MAX_JOBS = 32;
    /// The most items in a job.
    const MAX_ITEMS = 1 << 30;
    /// Stands for no row and for no position.
    const NONE = u32::MAX;
    /// Rows in a page of storage.
    const PAGE_ROWS = 1024;
    /// The size of a bucket of the index: a cache line.
    const BUCKET_BYTES = 128;
    /// Keys in a bucket.
    const BUCKET_SLOTS = 8;
    /// The values that one pass of the sort tells apart.
    const DIGITS = 256;
    /// The most occurrences of a key whose gradients one team adds.
    const TEAM_RUN = 32;
    /// The most that one block adds.
    const HOT_RUN = 512;
    /// The most hyperparameters of a rule.
    const MAX_HYPERS = 16;
    /// The most pieces of state of a rule.
    const MAX_STATES = 8;
    /// How many of the latest halvings of the counts of pushes are kept.
    const HALVINGS = 16;
    ---
    /// A number of items: `*exact`, which is at most `bound`, or else `bound` itself.
    struct Count { exact: Ptr<u32>, bound: u32 }
    /// Rows `stride` words apart, from `address` on or in the pages that are listed there.
    /// A flag says that they hold 16-bit weights, of which a kernel sees each as a word.
    struct Rows { address: u64, stride: u32, paged: bool, float16: bool, bfloat16: bool }
    /// Item `i` has row `rows[groups[i]]`. A null list maps each number to itself.
    struct Pick { groups: Ptr<u32>, rows: Ptr<u32> }
    /// The words of a row that are moved, by how many lanes, and whether 16 bytes at a time.
    struct Shape { dim: u32, team_log2: u32, wide: bool }
    /// The counts of a scan, for at most `THREADS` spans.
    struct Scan { counts: Ptr<u32>, spans: u32 }
    /// The buckets of an index.
    struct Index { words: Ptr<u64>, buckets: u32 }
    /// The row numbers not in use: a stack of freed ones, and all from `end` on. A kernel that
    /// takes a count of them which the host does not know writes it to `taken`.
    struct Numbers { free: Rows, free_len: u32, end: u32, taken: Ptr<u32> }
    /// Whether a batch has the keys of the last. The two words take turns: a kernel may clear `now`,
    /// and sets `next`.
    struct Same { now: Ptr<u32>, next: Ptr<u32> }
    /// Where each group's sum goes: to its place, unless that is null. One above `limit` sets `refused`.
    struct Sums { rows: Rows, places: Ptr<u32>, refused: Ptr<u32>, limit: f32 }
    /// For each group the row of `gradients` that is its whole sum, or `NONE`. Null is `NONE` for all.
    struct Lone { sources: Ptr<u32>, gradients: Rows }
    /// The shows and clicks of CTR rows, and what each adds to the score.
    struct Counts { shows: Rows, clicks: Rows, nonclick_weight: f32, click_weight: f32 }
    /// A row's place in the order of eviction.
    struct Victim { value: u64, key: u64 }
    /// The step before each of the latest halvings, the newest first, plus one. Zero is none.
    struct Halvings { steps: [u64; HALVINGS as usize] }
    /// Those of `len` rows from `first` on that lie from `low` to `high`, but for the tick `erased`.
    /// Their value is the tick unless a flag picks another, with the top bit set after `pushed`.
    struct Candidates {
        keys: Rows, ticks: Rows, steps: Rows, pushes: Rows, counts: Counts, halvings: Halvings,
        low: Victim, high: Victim, pushed: u64, erased: u64, first: u32, len: u32,
        by_pushes: bool, by_score: bool,
    }
    /// Where updates that overflow are noted: their number and the lowest of their `keys` in `totals`,
    /// and a `flag` for the host. If that is null, an update is stored whatever it gives.
    struct Undone { keys: Ptr<u64>, totals: Ptr<u64>, flag: Ptr<u32> }
    /// `len` bags with one more offset, and a weight for each key unless null.
    struct Bags { offsets: Ptr<u64>, weights: Ptr<f32>, len: u32, mean: bool }
    /// Each element of a new row is `offset + scale × draw`.
    struct Initial { stream: u64, offset: f32, scale: f32, bell: bool }
    /// The gradients of a batch. Group `g` has the positions `order[starts[g]..starts[g + 1]]`.
    struct Gradients {
        values: Rows,
        /// The row of `values` for each position, and its factor; null for a row per position.
        sources: Ptr<u32>,
        shares: Ptr<f32>,
        order: Ptr<u32>,
        starts: Ptr<u32>,
    }

    /// Sets `len` words.
    struct FillWords in words::fill_words { to: Ptr<u32>, value: u32, len: u32 }
    /// Copies `len` words.
    struct CopyWords in words::copy_words { to: Ptr<u32>, from: Ptr<u32>, len: u32 }

    /// Copies `keys` to `kept`, and clears `same` unless it may `compare` and finds them equal.
    /// Sets two `slots` for each key to `NONE`.
    struct DedupKeep in dedup::dedup_keep {
        keys: Ptr<u64>, kept: Ptr<u64>, slots: Ptr<u32>, same: Same, len: u32, compare: bool,
    }
    /// Clears `same` if `keys` differ from those `kept`.
    struct DedupCompare in dedup::dedup_compare {
        keys: Ptr<u64>, kept: Ptr<u64>, same: Same, len: u32,
    }
    /// Enters each key in `slots`, which start as `NONE`, and notes its slot in `firsts`.
    struct DedupClaim in dedup::dedup_claim {
        keys: Ptr<u64>, slots: Ptr<u32>, firsts: Ptr<u32>, slot_count: u32, len: u32,
    }
    /// Replaces each slot in `firsts` with the first position of its key.
    struct DedupCount in dedup::dedup_count {
        slots: Ptr<u32>, firsts: Ptr<u32>, scan: Scan, len: u32,
    }
    /// Lists the `total` `distinct` keys, and gives each first position its group.
    struct DedupRank in dedup::dedup_rank {
        keys: Ptr<u64>, firsts: Ptr<u32>, distinct: Ptr<u64>, groups: Ptr<u32>, total: Ptr<u32>,
        scan: Scan, len: u32,
    }
    /// Gives the other positions their group.
    struct DedupSpread in dedup::dedup_spread { firsts: Ptr<u32>, groups: Ptr<u32>, len: u32 }
    /// Finds the last position of each group.
    struct DedupLast in dedup::dedup_last { groups: Ptr<u32>, lasts: Ptr<u32>, len: u32 }

    /// Counts the digit at bit `shift` of each label: `DIGITS` counts for each span. Zeroes the
    /// word at `cleared`, unless that is null.
    struct SortCount in sort::sort_count {
        labels: Ptr<u32>, cleared: Ptr<u32>, scan: Scan, len: Count, shift: u32,
    }
    /// Sorts by that digit. Null `positions` count up from 0. `totals` gets each digit's count.
    struct SortScatter in sort::sort_scatter {
        labels: Ptr<u32>, positions: Ptr<u32>, sorted_labels: Ptr<u32>, sorted_positions: Ptr<u32>,
        totals: Ptr<u32>, scan: Scan, len: Count, shift: u32,
    }
    /// Finds where each of the sorted labels starts, and where the last one ends. `hot` is a count,
    /// which starts at zero, and then in no order where each run begins that takes a block.
    struct SortStarts in sort::sort_starts {
        labels: Ptr<u32>, starts: Ptr<u32>, hot: Ptr<u32>, len: u32,
    }

    /// Labels each key with its owner, of those that split one of `ranges` ranges of the hash.
    struct PartitionLabel in partition::partition_label {
        keys: Ptr<u64>, labels: Ptr<u32>, len: Count, ranges: u32, owners: u32,
    }
    /// Copies the keys in `order`, and notes the place of each.
    struct PartitionPlace in partition::partition_place {
        keys: Ptr<u64>, order: Ptr<u32>, placed_keys: Ptr<u64>, places: Ptr<u32>, len: Count,
    }

    /// Finds the row of each key, or `NONE`.
    struct FindRows in find::find_rows { index: Index, keys: Ptr<u64>, rows: Ptr<u32>, len: Count }
    /// Counts the rows that are `present`, or those that are not.
    struct SelectCount in find::select_count {
        rows: Ptr<u32>, scan: Scan, len: Count, present: bool,
    }
    /// Lists the positions of those `total` rows, and writes that number to `report` too.
    struct SelectRank in find::select_rank {
        rows: Ptr<u32>, chosen: Ptr<u32>, total: Ptr<u32>, report: Ptr<u32>, scan: Scan,
        len: Count, present: bool,
    }
    /// Counts the buckets that are read to find every key, and to find the furthest.
    struct CountProbes in find::count_probes { index: Index, total: Ptr<u64>, longest: Ptr<u32> }

    /// Gives rows to the keys at the positions `missing`.
    struct InsertKeys in insert::insert_keys {
        index: Index, keys: Ptr<u64>, missing: Ptr<u32>, rows: Ptr<u32>, row_keys: Rows,
        numbers: Numbers, len: Count,
    }
    /// Writes the first values of the picked rows. `keys` goes by group, as `pick.rows` does.
    /// Each of `states`, up to the first that is unused, is filled with one of `firsts`.
    struct InitialiseRows in insert::initialise_rows {
        keys: Ptr<u64>, to: Rows, pick: Pick, initial: Initial, len: Count, shape: Shape,
        states: [Rows; MAX_STATES as usize], firsts: [f32; MAX_STATES as usize],
    }

    /// Finds the row of each key and its place in the index.
    struct EraseFind in erase::erase_find {
        index: Index, keys: Ptr<u64>, rows: Ptr<u32>, places: Ptr<u32>, len: Count,
    }
    /// Erases the distinct keys at the positions `present`, and lists them in `erased`.
    struct EraseKeys in erase::erase_keys {
        index: Index, keys: Ptr<u64>, rows: Ptr<u32>, places: Ptr<u32>, present: Ptr<u32>,
        erased: Ptr<u64>, numbers: Numbers, len: Count,
    }

    /// Inserts every key of one index in an empty one.
    struct Rehash in rehash::rehash { from: Index, to: Index }

    /// Copies a row for each item. A source of `NONE` gives zeros; a target of `NONE` is skipped.
    struct CopyRows in gather::copy_rows {
        from: Rows, from_pick: Pick, to: Rows, to_pick: Pick, len: Count, shape: Shape,
    }

    /// Writes one pooled row for each bag.
    struct PoolRows in pool::pool_rows {
        from: Rows, from_pick: Pick, to: Rows, bags: Bags, shape: Shape,
    }
    /// Sets `refused` unless `bags` are valid for `len` keys.
    struct CheckBags in pool::check_bags { bags: Bags, refused: Ptr<u32>, len: u32 }
    /// Writes the `sources` and `shares` of pooled [`Gradients`].
    struct SpreadBags in pool::spread_bags {
        bags: Bags, sources: Ptr<u32>, shares: Ptr<f32>, len: u32,
    }

    /// Sums each run that `hot` lists: to `sums` if it is all of its group, and else to `runs`.
    /// `labels` holds the group of each sorted position.
    struct ReduceHot in reduce::reduce_hot {
        gradients: Gradients, labels: Ptr<u32>, hot: Ptr<u32>, runs: Rows, sums: Sums, shape: Shape,
    }
    /// Writes the other sums. Unless `lone` is null, it gets the sources of [`Lone`], and the sums
    /// that have one are checked but not written.
    struct ReduceSums in reduce::reduce_sums {
        gradients: Gradients, runs: Rows, sums: Sums, lone: Ptr<u32>, len: Count, shape: Shape,
    }
    /// Copies three words `to` the host, and clears the first.
    struct ReduceReport in reduce::reduce_report {
        refused: Ptr<u32>, total: Ptr<u32>, same: Ptr<u32>, to: Ptr<u32>,
    }
    /// Adds up the `counts` of each group's positions, which are 1 if null, at the group's place.
    struct ReduceCounts in reduce::reduce_counts {
        order: Ptr<u32>, starts: Ptr<u32>, counts: Ptr<u32>, places: Ptr<u32>, totals: Ptr<u32>,
        len: Count,
    }

    /// Clips each sum to `norm`.
    struct ClipSums in clip::clip_sums { sums: Rows, len: Count, shape: Shape, norm: f32 }

    /// Sets the tick of the picked rows, and also the rest if they were `created` or `pushed`.
    struct NoteUsage in usage::note_usage {
        ticks: Rows, steps: Rows, counts: Rows, days: Rows, pick: Pick, len: Count,
        halvings: Halvings, tick: u64, step: u64, day: u32, created: bool, pushed: bool,
    }

    /// Adds to `counts` how many candidates have each digit at bit `shift` of their 128.
    struct EvictCount in evict::evict_count { candidates: Candidates, counts: Ptr<u32>, shift: u32 }
    /// Appends the candidates to the `total` `victims`, in no order.
    struct EvictList in evict::evict_list {
        candidates: Candidates, victims: Ptr<Victim>, total: Ptr<u32>,
    }

    /// Gives the picked rows no counts, no slot and no vector.
    struct CtrCreate in ctr::ctr_create {
        counts: Counts, delta_scores: Rows, slots: Rows, vectors: Rows, pick: Pick, len: Count,
    }
    /// Writes the number of each row's vector to `found`.
    struct CtrFind in ctr::ctr_find { vectors: Rows, rows: Ptr<u32>, found: Ptr<u32>, len: Count }
    /// Divides the elements of each sum from `first` on by its shows.
    struct CtrDivide in ctr::ctr_divide {
        sums: Rows, len: Count, shape: Shape, first: u32, limit: f32,
    }
    /// Adds each sum's shows and clicks to its row, and marks the rows that earn a vector.
    struct CtrCount in ctr::ctr_count {
        counts: Counts, delta_scores: Rows, slots: Rows, sums: Rows, rows: Ptr<u32>,
        found: Ptr<u32>, new_slots: Ptr<u32>, marks: Ptr<u32>, len: Count, threshold: f32,
    }
    /// Marks the rows that are `gaining` a `wanted` vector, or else losing one. Null wants none.
    struct CtrMark in ctr::ctr_mark {
        vectors: Rows, rows: Ptr<u32>, wanted: Ptr<u32>, marks: Ptr<u32>, len: Count, gaining: bool,
    }
    /// Gives a vector's number to each of the rows at the positions `chosen`.
    struct CtrAttach in ctr::ctr_attach {
        vectors: Rows, rows: Ptr<u32>, chosen: Ptr<u32>, found: Ptr<u32>, numbers: Numbers,
        len: Count,
    }
    /// Takes it away from each.
    struct CtrDetach in ctr::ctr_detach {
        vectors: Rows, rows: Ptr<u32>, chosen: Ptr<u32>, numbers: Numbers, len: Count,
    }

    /// Steps `rows[i]`, or row `i` if that is null, with sum `i`. The per-element states come first.
    struct UpdateRows in rules::update_rows {
        rows: Ptr<u32>, sums: Rows, lone: Lone, weights: Rows, states: [Rows; MAX_STATES as usize],
        hyper: [f32; MAX_HYPERS as usize], len: Count, shape: Shape, undone: Undone, noise: u64,
    }
}
