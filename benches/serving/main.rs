//! The figures of docs/serving.md. It needs `heter-ps` beside it, and `redis-server` on the `PATH`.
//!
//! `serving [lookups|budget|deltas|predictions]...` runs all sections, or those named.

mod clients;

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use heter_ps::checkpoint::Writer;
use heter_ps::{HeterPs, Optimizer, Save, TableConfig};
use heter_table::owner_hash;
use serde_json::json;

use crate::clients::{Client, Server};

const SECTIONS: [&str; 4] = ["lookups", "budget", "deltas", "predictions"];
const ROWS: u64 = 2_000_000;
const DIM: usize = 64;
/// The keys in a lookup, and the rows in a delta.
const KEYS: usize = 1000;
const DELTAS: u64 = 1000;

type Lookup = fn(&mut Client, &[u64], &mut [f32]) -> Result<()>;

fn main() -> Result<()> {
    let named = Vec::from_iter(std::env::args().skip(1));
    ensure!(named.iter().all(|name| SECTIONS.contains(&&**name)), "the sections are {SECTIONS:?}");
    let [lookups, budget, deltas, predictions] =
        SECTIONS.map(|section| named.is_empty() || named.iter().any(|name| name == section));
    let folder = tempfile::tempdir()?;
    if lookups || budget || deltas {
        let mut trainer = Trainer::new(&folder.path().join("run"))?;
        lookups.then(|| trainer.beside_redis()).transpose()?;
        budget.then(|| trainer.within_budget()).transpose()?;
        deltas.then(|| trainer.deltas()).transpose()?;
    }
    predictions.then(|| predict(folder.path())).transpose().map(drop)
}

fn heter_ps() -> Result<Command> {
    Ok(Command::new(std::env::current_exe()?.with_file_name("heter-ps")))
}

/// Times in milliseconds.
#[derive(Default)]
struct Times(Vec<f64>);

impl Times {
    fn add(&mut self, start: Instant) {
        self.0.push(start.elapsed().as_secs_f64() * 1e3);
    }

    fn percentile(&mut self, percent: usize) -> f64 {
        self.0.sort_by(f64::total_cmp);
        self.0[(self.0.len() - 1) * percent / 100]
    }

    fn summary(&mut self) -> String {
        format!(
            "median {:.3} ms, 99th percentile {:.3} ms",
            self.percentile(50),
            self.percentile(99)
        )
    }
}

/// The batch `number` of keys, drawn uniformly from the table.
fn batch(number: u64) -> Vec<u64> {
    (0..KEYS as u64).map(|at| owner_hash(owner_hash(!(number << 20 | at)) % ROWS)).collect()
}

/// Times 500 lookups that no other `round` makes.
fn time_lookups(client: &mut Client, lookup: Lookup, round: u64, times: &mut Times) -> Result<()> {
    let mut out = vec![0.0; KEYS * DIM];
    for keys in Vec::from_iter((0..500).map(|at| batch(500 * round + at))) {
        let start = Instant::now();
        lookup(client, &keys, &mut out)?;
        times.add(start);
    }
    Ok(())
}

struct Trainer {
    ps: HeterPs,
    writer: Writer,
}

impl Trainer {
    /// A full table, saved once.
    fn new(folder: &Path) -> Result<Self> {
        let table = TableConfig::new("t", DIM).optimizer(Optimizer::by_name("rowwise-adagrad")?);
        let ps = HeterPs::builder().table(table.track_changes(true)).build()?;
        let mut rows = vec![0.0; KEYS * DIM];
        Self::all_keys().try_for_each(|keys| ps.pull_sparse("t", &keys, &mut rows))?;
        let mut writer = Writer::lock(folder)?;
        ps.save_with(&mut writer, &Save::new())?;
        Ok(Self { ps, writer })
    }

    fn all_keys() -> impl Iterator<Item = Vec<u64>> {
        (0..ROWS).step_by(KEYS).map(|first| (first..first + KEYS as u64).map(owner_hash).collect())
    }

    fn rows(&self, keys: &[u64]) -> Result<Vec<f32>> {
        let mut rows = vec![0.0; keys.len() * DIM];
        self.ps.lookup("t", keys, &mut rows)?;
        Ok(rows)
    }

    fn serves(&self, client: &mut Client, lookup: Lookup, keys: &[u64]) -> Result<bool> {
        let mut out = vec![0.0; keys.len() * DIM];
        lookup(client, keys, &mut out)?;
        Ok(out == self.rows(keys)?)
    }

    /// The two take turns, on the same batches.
    fn beside_redis(&self) -> Result<()> {
        let folder = self.writer.folder();
        let (ours, redis) = (Server::ours(folder, &[])?, Server::redis(folder)?);
        let mut loader = redis.connect()?;
        Self::all_keys().try_for_each(|keys| loader.mset(&keys, &self.rows(&keys)?))?;
        let mut both: [(_, _, Lookup, _); 2] = [
            ("heter-ps", &ours, Client::lookup, Times::default()),
            ("Redis", &redis, Client::mget, Times::default()),
        ];
        for round in 0..8 {
            for (name, server, lookup, times) in &mut both {
                let mut client = server.connect()?;
                ensure!(self.serves(&mut client, *lookup, &batch(!round))?, "{name}: wrong rows");
                time_lookups(&mut client, *lookup, round, times)?;
            }
        }
        let mut rates = Vec::new();
        for (name, server, _, times) in &mut both {
            let rate = (times.0.len() * KEYS) as f64 / times.0.iter().sum::<f64>() / 1e3;
            let (summary, memory) = (times.summary(), server.memory("VmRSS")?);
            println!("lookups, {name}: {rate:.2} million keys/s, {summary}, {memory:.0} MiB");
            rates.push(rate);
        }
        println!("lookups: {:.2} times the keys a second of Redis", rates[0] / rates[1]);
        Ok(())
    }

    /// Lookups, then a full save, for which the server holds two versions.
    fn within_budget(&mut self) -> Result<()> {
        let server = Server::ours(self.writer.folder(), &["--memory=256M"])?;
        let (mut client, mut times) = (server.connect()?, Times::default());
        time_lookups(&mut client, Client::lookup, 0, &mut times)?;
        let held = server.memory("VmRSS")?;
        for (number, delta) in [(0, true), (1, false)] {
            self.push_until_served(&mut client, number, delta, &mut Times::default())?;
        }
        let (summary, peak) = (times.summary(), server.memory("VmHWM")?);
        println!("budget of 256 MiB: {summary}, {held:.0} MiB, {peak:.0} MiB at the peak");
        Ok(())
    }

    /// Adds the time from the call to save until the server gives a row that was pushed before it.
    fn push_until_served(
        &mut self,
        client: &mut Client,
        number: u64,
        delta: bool,
        times: &mut Times,
    ) -> Result<()> {
        let keys = batch(1 << 30 | number);
        self.ps.push_sparse("t", &keys, &vec![0.1; KEYS * DIM])?;
        ensure!(!self.serves(client, Client::lookup, &keys[..1])?, "the push changed nothing");
        let start = Instant::now();
        self.ps.save_with(&mut self.writer, &Save::new().delta(delta))?;
        while !self.serves(client, Client::lookup, &keys[..1])? {
            ensure!(start.elapsed().as_secs() < 60, "the save is not served");
            std::thread::sleep(Duration::from_millis(1));
        }
        times.add(start);
        ensure!(self.serves(client, Client::lookup, &keys)?, "wrong rows");
        Ok(())
    }

    fn deltas(&mut self) -> Result<()> {
        let server = Server::ours(self.writer.folder(), &[])?;
        let (mut client, mut served) = (server.connect()?, Times::default());
        for saves in 0..=DELTAS {
            if saves > 0 {
                self.push_until_served(&mut client, 1 + saves, true, &mut served)?;
            }
            if saves % 250 == 0 {
                let mut times = Times::default();
                time_lookups(&mut client, Client::lookup, saves, &mut times)?;
                let (summary, memory) = (times.summary(), server.memory("VmRSS")?);
                println!("after {saves} saves: {memory:.0} MiB, lookups {summary}");
            }
        }
        let (summary, peak) = (served.summary(), server.memory("VmHWM")?);
        println!("from save to served: {summary}; {peak:.0} MiB at the peak");
        Ok(())
    }
}

/// One example at a time in JSON, with as many columns as Criteo's logs have.
fn predict(folder: &Path) -> Result<()> {
    const COLUMNS: u64 = 39;
    const EXAMPLES: u64 = 20_000;
    let cell = |example: u64, column: u64| format!("v{}", owner_hash(example << 8 | column) % 5000);
    let mut log = (0..COLUMNS).fold("click".to_owned(), |line, column| format!("{line},f{column}"));
    for example in 0..EXAMPLES {
        write!(log, "\n{}", example % 2)?;
        (0..COLUMNS).try_for_each(|column| write!(log, ",{}", cell(example, column)))?;
    }
    std::fs::write(folder.join("log.csv"), log)?;
    for model in ["fm", "deepfm"] {
        let mut train = heter_ps()?;
        train.args(["train", "log.csv", "--model", model, "--out", model]).current_dir(folder);
        ensure!(train.stdout(Stdio::null()).stderr(Stdio::null()).status()?.success(), "no model");
        let server = Server::ours(&folder.join(model), &[])?;
        let (mut client, mut times) = (server.connect()?, Times::default());
        for example in 0..EXAMPLES / 4 {
            let inputs = Vec::from_iter((0..COLUMNS).map(|column| {
                let (name, data) = (format!("f{column}"), [cell(example, column)]);
                json!({ "name": name, "shape": [1], "datatype": "BYTES", "data": data })
            }));
            let request = json!({ "inputs": inputs }).to_string();
            let start = Instant::now();
            let (answer, _) = client.infer("model", &request, &[])?;
            times.add(start);
            ensure!(answer["outputs"][0]["data"][0].is_f64(), "no prediction in {answer}");
        }
        println!("one prediction, {model}: {}", times.summary());
    }
    Ok(())
}
