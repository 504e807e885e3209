//! Answers while a trainer saves.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use heter_ps::checkpoint::{Checkpoint, Tensor, Writer};
use heter_ps::{HeterPs, Load, Save, TableConfig};
use serde_json::{Value, json};

use super::client::{Server, binary_keys, floats, post};
use super::{PREDICT, example, with_model};
use crate::scratch::{Scratch, wait_for};

/// Version `v` has `v` in each of its rows, and lacks the key `v`.
#[test]
fn under_load_no_request_fails_and_no_answer_mixes_versions() {
    // Past the save that starts a new chain.
    const LAST: u64 = 70;
    let (scratch, keys) = (Scratch::with_clicks(0), Vec::from_iter(0..2000));
    let table = TableConfig::new("t", 4).track_changes(true);
    let ps = HeterPs::builder().table(table).build().unwrap();
    let mut writer = Writer::lock(scratch.path("run")).unwrap();
    let mut save = |version: u64| {
        ps.assign("t", &keys, &vec![version as f32; 4 * keys.len()]).unwrap();
        ps.erase("t", &[version]).unwrap();
        ps.save_with(&mut writer, &Save::new().delta(true)).unwrap().is_delta
    };
    save(1);
    let (server, seen) = (Server::start(&scratch, "run --threads 3"), AtomicU64::new(0));
    let ask_until_last = || {
        let (mut connection, request, mut last) = (server.connect(), binary_keys(&keys), 0);
        wait_for("the last version", || {
            let answer = connection.ask(&request);
            let version: u64 = answer.ok()["model_version"].as_str().unwrap().parse().unwrap();
            let (rows, found) = answer.binary.split_at(16 * keys.len());
            let row = |&key: &u64| [if key == version { 0.0 } else { version as f32 }; 4];
            assert!(floats(rows).into_iter().eq(keys.iter().flat_map(row)) && version >= last);
            assert!(found.iter().copied().eq(keys.iter().map(|&key| u8::from(key != version))));
            last = version;
            seen.fetch_max(version, SeqCst);
            (version == LAST).then_some(())
        });
    };
    std::thread::scope(|scope| {
        let clients = [(); 3].map(|()| scope.spawn(ask_until_last));
        let is_over = || clients.iter().any(|client| client.is_finished());
        for version in 2..=LAST {
            assert_eq!(save(version), version != 66);
            wait_for("a recent version", || {
                (seen.load(SeqCst) + 2 > version || is_over()).then_some(())
            });
        }
    });
    assert_eq!(server.metric("update_failures_total"), 0);
}

#[test]
fn predictions_follow_training_and_outlast_a_bad_save() {
    let scratch = with_model("--model deepfm");
    scratch.write("one.csv", "user,item,weather,page\n3,1,sun,\n");
    let server = Server::start(&scratch, "run");
    let ask = || server.ask(&post(PREDICT, &json!({ "inputs": example() }))).ok();
    let served = || ask()["outputs"][0]["data"][0].as_f64().unwrap() as f32;
    let predicted = || scratch.stdout("predict run one.csv").trim().parse::<f32>().unwrap();
    let before = served();
    assert_eq!(before, predicted());

    scratch.stdout("train clicks.csv --out run --epochs 2 --lr 0.1 --model deepfm --resume");
    let (after, checkpoint) = (predicted(), Checkpoint::open(scratch.path("run")).unwrap());
    let version = checkpoint.id().number.to_string();
    wait_for("the new version", || (ask()["model_version"] == version).then_some(()));
    assert!(served() == after && after != before);

    // A save that is whole, but whose dense tensors do not fit its model.
    let ps = HeterPs::builder().load_with(&checkpoint, &Load::new()).unwrap();
    let card: Option<Value> = checkpoint.metadata("model").unwrap();
    let save = Save::new().tensor("bias", Tensor::new(&[2], &[0f32; 2]).unwrap());
    let mut writer = Writer::lock(scratch.path("run")).unwrap().overwrite(true);
    let saved = ps.save_with(&mut writer, &save.metadata("model", &card).unwrap()).unwrap();
    let warned = |cause: &str| {
        let is_it = |line: &str| line.starts_with("warning: run/") && line.contains(cause);
        let line =
            wait_for(cause, || server.log().lines().find(|line| is_it(line)).map(String::from));
        assert!(line.ends_with(&format!("; version {version} goes on serving")), "{line}");
        assert_eq!(served(), after);
    };
    warned("bias");
    wait_for("another attempt", || (server.metric("update_failures_total") >= 2).then_some(()));
    std::fs::write(saved.path.join("manifest.json"), "{").unwrap();
    warned("manifest.json: damaged");
    assert!(server.metric("update_failures_total") >= 3);
}
