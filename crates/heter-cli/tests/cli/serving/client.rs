//! A server on a port of its own, and just enough HTTP to ask it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Child;
use std::time::Duration;

use serde_json::{Value, json};

use super::{LOOKUP, input};
use crate::scratch::{Scratch, wait_for};

pub(super) struct Server {
    pub(super) process: Child,
    pub(super) address: String,
    log: PathBuf,
}

impl Server {
    pub(super) fn start(scratch: &Scratch, flags: &str) -> Self {
        let (mut command, log) =
            (scratch.command("serve --listen 127.0.0.1:0"), scratch.path("log"));
        let process = command.args(flags.split(' ')).stderr(File::create(&log).unwrap()).spawn();
        let mut server = Self { process: process.unwrap(), address: String::new(), log };
        let first = wait_for("a first line", || Some(server.log().split_once('\n')?.0.to_owned()));
        server.address = first.strip_prefix("listening on ").expect(&first).into();
        server
    }

    pub(super) fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub(super) fn connect(&self) -> Connection {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
        Connection(BufReader::new(stream))
    }

    pub(super) fn ask(&self, request: &[u8]) -> Answer {
        self.connect().ask(request)
    }

    pub(super) fn get(&self, path: &str) -> Answer {
        self.ask(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes())
    }

    /// The value of a metric without labels.
    pub(super) fn metric(&self, name: &str) -> u64 {
        let (text, start) = (self.get("/metrics").text, format!("heter_ps_{name} "));
        text.lines().find_map(|line| line.strip_prefix(&start)).unwrap().parse().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

pub(super) struct Connection(pub(super) BufReader<TcpStream>);

impl Connection {
    pub(super) fn ask(&mut self, request: &[u8]) -> Answer {
        self.0.get_mut().write_all(request).unwrap();
        self.answer()
    }

    pub(super) fn answer(&mut self) -> Answer {
        let lines = (&mut self.0).lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let number = |name| head.iter().find_map(|line| line.strip_prefix(name)?.parse().ok());
        let mut body = vec![0; number("content-length: ").unwrap_or(0)];
        self.0.read_exact(&mut body).unwrap();
        let binary =
            body.split_off(number("inference-header-content-length: ").unwrap_or(body.len()));
        let status = head.first().expect("an answer")[9..12].parse().unwrap();
        Answer { status, text: String::from_utf8(body).unwrap(), binary }
    }

    /// Waits until the server closes it, or sends something.
    pub(super) fn is_closed(&mut self) -> bool {
        self.0.fill_buf().unwrap().is_empty()
    }
}

pub(super) struct Answer {
    pub(super) status: u16,
    pub(super) text: String,
    pub(super) binary: Vec<u8>,
}

impl Answer {
    #[track_caller]
    pub(super) fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub(super) fn refused(&self, status: u16, cause: &str) {
        let answer: Value = serde_json::from_str(&self.text).expect(&self.text);
        let has_cause = answer["error"].as_str().is_some_and(|own| own.contains(cause));
        assert!(self.status == status && has_cause, "{} {answer}", self.status);
    }
}

/// A POST of `json`, with `binary` after it if there is any.
pub(super) fn request(path: &str, json: &[u8], binary: &[u8]) -> Vec<u8> {
    let mut head =
        format!("POST {path} HTTP/1.1\r\ncontent-length: {}\r\n", json.len() + binary.len());
    if !binary.is_empty() {
        head += &format!("Inference-Header-Content-Length: {}\r\n", json.len());
    }
    [head.as_bytes(), b"\r\n", json, binary].concat()
}

/// The two halves of `request`, with one more `header`.
pub(super) fn head_and_body<'a>(request: &'a [u8], header: &str) -> (Vec<u8>, &'a [u8]) {
    let end = request.windows(4).position(|four| four == b"\r\n\r\n").unwrap();
    ([&request[..end + 2], header.as_bytes(), b"\r\n\r\n"].concat(), &request[end + 4..])
}

pub(super) fn post(path: &str, json: &Value) -> Vec<u8> {
    request(path, json.to_string().as_bytes(), &[])
}

/// Each tensor's name, datatype and bytes.
pub(super) type Tensors<'a> = [(&'a str, &'a str, Vec<u8>)];

/// The JSON and the bytes of a request of `tensors`, each of `len` values, for a binary answer.
pub(super) fn binary_parts(len: usize, tensors: &Tensors) -> (Value, Vec<u8>) {
    let inputs = Vec::from_iter(tensors.iter().map(|(name, datatype, bytes)| {
        let parameters = json!({ "binary_data_size": bytes.len() });
        json!({ "name": name, "shape": [len], "datatype": datatype, "parameters": parameters })
    }));
    let bytes = tensors.iter().flat_map(|(.., bytes)| bytes).copied().collect();
    (json!({ "inputs": inputs, "parameters": { "binary_data_output": true } }), bytes)
}

pub(super) fn binary(path: &str, len: usize, tensors: &Tensors) -> Vec<u8> {
    let (json, bytes) = binary_parts(len, tensors);
    request(path, json.to_string().as_bytes(), &bytes)
}

pub(super) fn keys(keys: &[u64]) -> Vec<u8> {
    post(LOOKUP, &json!({ "inputs": [input("keys", "UINT64", keys.into())] }))
}

pub(super) fn binary_keys(keys: &[u64]) -> Vec<u8> {
    binary(LOOKUP, keys.len(), &[("keys", "UINT64", bytemuck::cast_slice(keys).to_vec())])
}

pub(super) fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&four| f32::from_le_bytes(four)).collect()
}
