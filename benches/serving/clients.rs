//! The two servers on loopback, each behind the least client that ends with rows of floats.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{cast_slice, cast_slice_mut};

use crate::DIM;

/// A process that ends with this value.
pub(crate) struct Server {
    process: Child,
    address: String,
}

impl Server {
    /// `heter-ps serve`, from the folder of this program.
    pub(crate) fn ours(folder: &Path, flags: &[&str]) -> Result<Self> {
        let mut command = crate::heter_ps()?;
        command
            .arg("serve")
            .arg(folder)
            .args(["--listen=127.0.0.1:0", "--timeout=600"])
            .args(flags);
        let mut process = command.stderr(Stdio::piped()).spawn()?;
        let mut notes = BufReader::new(process.stderr.take().context("no notes")?).lines();
        let first = notes.next().context("no first line")??;
        let address = first.strip_prefix("listening on ").context(first.clone())?.into();
        std::thread::spawn(|| {
            let warnings = notes.map_while(Result::ok).filter(|line| line.starts_with("warning"));
            warnings.for_each(|line| eprintln!("{line}"));
        });
        Ok(Self { process, address })
    }

    /// `redis-server` from the `PATH`, without persistence.
    pub(crate) fn redis(folder: &Path) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
        let process = command.current_dir(folder).stdout(Stdio::null()).spawn();
        let process = process.context("cannot start redis-server")?;
        let server = Self { process, address: address.to_string() };
        for _ in 0..500 {
            if server.connect().is_ok() {
                return Ok(server);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        bail!("redis-server does not listen")
    }

    pub(crate) fn connect(&self) -> Result<Client> {
        let stream = TcpStream::connect(&self.address)?;
        stream.set_nodelay(true)?;
        Ok(Client { stream: BufReader::with_capacity(1 << 16, stream), line: vec![], sent: vec![] })
    }

    /// `VmRSS` or `VmHWM`, in MiB.
    pub(crate) fn memory(&self, name: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status.lines().find(|line| line.starts_with(name)).context("no such figure")?;
        Ok(line.split_whitespace().nth(1).context("no figure")?.parse::<f64>()? / 1024.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

pub(crate) struct Client {
    stream: BufReader<TcpStream>,
    line: Vec<u8>,
    sent: Vec<u8>,
}

impl Client {
    fn send(&mut self) -> Result<()> {
        self.stream.get_mut().write_all(&self.sent)?;
        self.sent.clear();
        Ok(())
    }

    fn line(&mut self) -> Result<&[u8]> {
        self.line.clear();
        ensure!(self.stream.read_until(b'\n', &mut self.line)? > 0, "the server has hung up");
        Ok(self.line.trim_ascii_end())
    }

    /// Posts `json` and `binary`. Returns the answer's JSON and the number of bytes that follow it.
    pub(crate) fn infer(
        &mut self,
        model: &str,
        json: &str,
        binary: &[u8],
    ) -> Result<(serde_json::Value, usize)> {
        let (json_bytes, bytes) = (json.len(), json.len() + binary.len());
        write!(self.sent, "POST /v2/models/{model}/infer HTTP/1.1\r\ncontent-length: {bytes}\r\n")?;
        write!(self.sent, "inference-header-content-length: {json_bytes}\r\n\r\n{json}")?;
        self.sent.extend_from_slice(binary);
        self.send()?;
        let (is_ok, mut bytes, mut json_bytes) = (self.line()?.ends_with(b"200 OK"), 0, None);
        while let Some((name, value)) = str::from_utf8(self.line()?)?.split_once(": ") {
            match name {
                "content-length" => bytes = value.parse()?,
                "inference-header-content-length" => json_bytes = Some(value.parse()?),
                _ => {}
            }
        }
        self.line.resize(json_bytes.unwrap_or(bytes), 0);
        self.stream.read_exact(&mut self.line)?;
        ensure!(is_ok, "{}", String::from_utf8_lossy(&self.line));
        Ok((serde_json::from_slice(&self.line)?, bytes - self.line.len()))
    }

    /// The rows of `keys` and whether each was found, in binary.
    pub(crate) fn lookup(&mut self, keys: &[u64], out: &mut [f32]) -> Result<()> {
        let input = serde_json::json!({
            "name": "keys", "shape": [keys.len()], "datatype": "UINT64",
            "parameters": { "binary_data_size": size_of_val(keys) },
        });
        let json = format!(r#"{{"inputs":[{input}],"parameters":{{"binary_data_output":true}}}}"#);
        let (_, bytes) = self.infer("table.t", &json, cast_slice(keys))?;
        self.stream.read_exact(cast_slice_mut(out))?;
        self.line.resize(bytes - size_of_val(out), 0);
        Ok(self.stream.read_exact(&mut self.line)?)
    }

    /// Sends a command of Redis, with a key of 8 bytes and perhaps a row for each of `keys`.
    fn command(&mut self, name: &str, keys: &[u64], rows: &[f32]) -> Result<()> {
        write!(self.sent, "*{}\r\n$4\r\n{name}\r\n", 1 + keys.len() + rows.len() / DIM)?;
        let mut rows = rows.chunks(DIM);
        for key in keys {
            self.sent.extend_from_slice(b"$8\r\n");
            self.sent.extend_from_slice(&key.to_le_bytes());
            if let Some(row) = rows.next() {
                write!(self.sent, "\r\n${}\r\n", size_of_val(row))?;
                self.sent.extend_from_slice(cast_slice(row));
            }
            self.sent.extend_from_slice(b"\r\n");
        }
        self.send()
    }

    pub(crate) fn mset(&mut self, keys: &[u64], rows: &[f32]) -> Result<()> {
        self.command("MSET", keys, rows)?;
        ensure!(self.line()? == b"+OK", "MSET has failed");
        Ok(())
    }

    pub(crate) fn mget(&mut self, keys: &[u64], out: &mut [f32]) -> Result<()> {
        self.command("MGET", keys, &[])?;
        ensure!(self.line()?.starts_with(b"*"), "MGET has failed");
        let mut length = [0; 6];
        for row in out.chunks_mut(DIM) {
            self.stream.read_exact(&mut length)?;
            ensure!(length == *b"$256\r\n", "a key has no row");
            self.stream.read_exact(cast_slice_mut(row))?;
            self.stream.read_exact(&mut [0; 2])?;
        }
        Ok(())
    }
}
