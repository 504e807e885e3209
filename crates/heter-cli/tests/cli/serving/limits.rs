//! Large requests, many connections and slow clients.

use std::io::Write;
use std::process::Command;

use heter_ps::{HeterPs, TableConfig};

use super::client::{Server, binary_keys, floats, head_and_body, keys, request};
use super::{LOOKUP, with_table};
use crate::scratch::{Scratch, wait_for};

#[test]
fn a_body_or_an_answer_over_the_limit_is_refused() {
    let scratch = with_table();
    let server = Server::start(&scratch, "run --max-body 1K");
    let post = |rest: &str| server.ask(format!("POST {LOOKUP} HTTP/1.1\r\n{rest}").as_bytes());
    post("content-length: 1000000000000\r\n\r\n").refused(413, "the body is over 1024 bytes");
    let chunk = format!("200\r\n{}\r\n", " ".repeat(512));
    post(&format!("transfer-encoding: chunked\r\n\r\n{}", chunk.repeat(3)))
        .refused(413, "1024 bytes");
    // A client that sends all before it reads still gets the cause.
    server.ask(&request(LOOKUP, &vec![b' '; 8 << 20], &[])).refused(413, "raise --max-body");
    post("content-encoding: gzip\r\n\r\n").refused(415, "send it uncompressed");
    post("inference-header-content-length: 9\r\n\r\n").refused(400, "the body has 0 bytes");
    assert_eq!(post(&format!("long: {}\r\n\r\n", "a".repeat(1 << 20))).status, 431);
    server.ask(&keys(&[7; 129])).refused(413, "129 keys, but an answer holds 128 rows");
    server.ask(&keys(&[7; 128])).ok();
}

#[test]
fn a_connection_beyond_the_limit_is_told_so_until_one_closes() {
    let scratch = with_table();
    let server = Server::start(&scratch, "run --max-connections 2 --timeout 600");
    let mut open = vec![server.connect(), server.connect()];
    open.iter_mut().for_each(|connection| _ = connection.ask(&keys(&[7])).ok());
    server.ask(&keys(&[7])).refused(503, "2 connections are open");
    open.pop();
    wait_for("a free place", || (server.ask(&keys(&[7])).status == 200).then_some(()));
}

#[test]
fn clients_that_idle_trickle_or_never_read_lose_their_connections() {
    let scratch = with_table();
    let (server, request) = (Server::start(&scratch, "run --timeout 1"), keys(&[7]));
    let [mut idle, mut no_header, mut no_body] = [(); 3].map(|()| server.connect());
    no_header.0.get_mut().write_all(&request[..30]).unwrap();
    no_body.ask(&head_and_body(&request, "a: b").0).refused(408, "the body took over 1s");
    assert!(idle.is_closed() && no_header.is_closed() && no_body.is_closed());

    // Answers pile up until the server gives up, which is what ends these writes.
    let mut deaf = server.connect();
    let large = binary_keys(&[7; 50_000]);
    wait_for("the server to hang up", || deaf.0.get_mut().write_all(&large).err());
    wait_for("only this connection", || (server.metric("connections") == 1).then_some(()));
}

#[test]
fn rows_beyond_the_budget_come_from_a_disk_that_has_room() {
    let (scratch, all) = (Scratch::with_clicks(0), Vec::from_iter(0..20_000));
    let ps = HeterPs::builder().table(TableConfig::new("t", 64)).build().unwrap();
    let rows = Vec::from_iter((0..64 * all.len()).map(|at| at as f32));
    ps.assign("t", &all, &rows).unwrap();
    ps.save(scratch.path("run")).unwrap();
    std::os::unix::fs::symlink(env!("CARGO_TARGET_TMPDIR"), scratch.path("disk")).unwrap();
    let answer =
        Server::start(&scratch, "run --memory 6M --spill-dir disk").ask(&binary_keys(&all));
    assert!(floats(&answer.binary[..4 * rows.len()]) == rows);

    let serve = "serve run --listen 127.0.0.1:0 --spill-dir disk --memory";
    scratch.fails(&format!("{serve} 1M"), 1, &["too small: the index of 20000 rows"]);
    let mut full = Command::new("sh");
    full.args([
        "-c",
        &format!("ulimit -f 100; exec \"$0\" {serve} 6M"),
        env!("CARGO_BIN_EXE_heter-ps"),
    ]);
    let output = full.current_dir(scratch.path("")).output().unwrap();
    let notes = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && notes.contains("cannot grow the spill file"),
        "{notes}"
    );
}
