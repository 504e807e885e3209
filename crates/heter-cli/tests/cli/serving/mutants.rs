//! Seeded mutants of good requests.

use std::collections::BTreeSet;

use heter_table::owner_hash;
use serde_json::{Value, json};

use super::client::{Server, binary_parts, request};
use super::{PREDICT, example, input, with_model};

const TABLE: &str = "/v2/models/table.vectors/infer";

struct Draws(u64);

impl Draws {
    fn below(&mut self, end: usize) -> usize {
        self.0 += 1;
        (owner_hash(self.0) % end.max(1) as u64) as usize
    }

    /// Replaces or removes one value anywhere in `json`.
    fn change_value(&mut self, json: &mut Value) {
        let odd = json!([
            null, true, 0, 1, -1, 2, 1.5, 1e300, 16_384, 1_000_000_000, 4_294_967_296u64, u64::MAX,
            i64::MIN, "", "keys", "BYTES", "BOOL", "FP16", "UINT8", "FP64", "[1, \"2", "\u{0}", [], {},
            [[[1]]], [1_000_000_000, 1], [u64::MAX, u64::MAX], { "binary_data_size": 1_000_000_000 },
        ]);
        match json {
            Value::Array(all) if !all.is_empty() && self.below(6) > 0 => {
                let at = self.below(all.len());
                match self.below(10) {
                    0 => _ = all.remove(at),
                    1 => all.push(all[at].clone()),
                    _ => self.change_value(&mut all[at]),
                }
            }
            Value::Object(all) if !all.is_empty() && self.below(20) > 0 => {
                let at = self.below(all.len());
                self.change_value(all.values_mut().nth(at).unwrap());
            }
            _ => *json = odd[self.below(odd.as_array().unwrap().len())].clone(),
        }
    }

    fn change_bytes(&mut self, bytes: &mut Vec<u8>) {
        let at = self.below(bytes.len());
        match self.below(5) {
            _ if bytes.is_empty() => bytes.push(0),
            0 => bytes.truncate(at),
            1 => bytes[at] ^= 1 << self.below(8),
            2 => bytes[at..].iter_mut().take(4).for_each(|byte| *byte = 0x7f),
            3 => _ = bytes.splice(at..at, [b'['; 20_000]),
            _ => _ = bytes.remove(at),
        }
    }
}

/// A figure of the process in KiB. `VmPeak` counts even memory that was never touched.
fn status(server: &Server, name: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let line = text.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn mutants_get_an_answer_or_a_cause_and_take_no_memory() {
    let scratch = with_model("--model deepfm --numeric item --list page");
    let server = Server::start(&scratch, "run --max-body 64K --threads 1");
    let text = |name| (name, "BYTES", b"\x01\0\0\x007\x03\0\0\0[1]".to_vec());
    let columns = [text("user"), text("page"), text("weather"), ("item", "FP32", vec![0; 8])];
    let keys = [input("keys", "INT64", json!([1, -2]))];
    let outputs = json!([{ "name": "found", "parameters": { "binary_data": true } }]);
    let seeds = [
        (PREDICT, (json!({ "id": "a", "inputs": example() }), vec![])),
        (PREDICT, binary_parts(2, &columns)),
        (TABLE, (json!({ "inputs": keys, "outputs": outputs }), vec![])),
        (TABLE, binary_parts(2, &[("keys", "UINT64", vec![1; 16])])),
    ];
    let mut connection = server.connect();
    for (path, (json, binary)) in &seeds {
        connection.ask(&request(path, json.to_string().as_bytes(), binary)).ok();
    }
    let peaks = || ["VmPeak", "VmHWM"].map(|name| status(&server, name));
    let (before, mut draws, mut statuses) = (peaks(), Draws(0), BTreeSet::new());
    for round in 0..6000 {
        let (path, (mut json, mut binary)) = seeds[round % seeds.len()].clone();
        let changes = draws.below(4);
        (0..changes).for_each(|_| draws.change_value(&mut json));
        let mut json = json.to_string().into_bytes();
        if changes == 0 {
            let part =
                if binary.is_empty() || draws.below(2) == 0 { &mut json } else { &mut binary };
            draws.change_bytes(part);
        }
        let answer = connection.ask(&request(path, &json, &binary));
        let has_cause = serde_json::from_str::<Value>(&answer.text).unwrap()["error"].is_string();
        assert_eq!(has_cause, answer.status != 200, "round {round}: {}", answer.text);
        statuses.insert(answer.status);
    }
    assert_eq!(Vec::from_iter(statuses), [200, 400, 413]);
    // The allocator may map an arena of 128 MiB for a new thread. The mutants claim 1 GB and more.
    let after = peaks();
    assert!(
        after[0] - before[0] < 300 << 10 && after[1] - before[1] < 16 << 10,
        "{before:?} {after:?}"
    );
    assert!(!server.log().contains("panicked"), "{}", server.log());
}
