//! JSON documents that name their format and carry their own checksum.
//!
//! The first line is `{"crc32": "xxxxxxxx",` and the checksum covers every byte after it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use ciborium::Value;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::open_file::OpenFile;
use crate::{Error, Result};

/// The version of the checkpoint and export formats that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u64 = 2;
const MAX_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: String,
    version: u64,
    #[serde(flatten)]
    body: T,
}

#[derive(Deserialize)]
struct Nothing {}

fn first_line(rest: &[u8]) -> String {
    format!("{{\"crc32\": \"{:08x}\",\n", crc32fast::hash(rest))
}

pub(crate) fn encode(format: &str, body: &impl Serialize) -> Result<Vec<u8>> {
    let envelope = Envelope { format: format.into(), version: FORMAT_VERSION, body };
    let text = serde_json::to_string_pretty(&envelope)
        .map_err(|error| Error::Invalid(error.to_string()))?;
    let rest = format!("{}\n", &text["{\n".len()..]);
    let text = first_line(rest.as_bytes()) + &rest;
    if text.len() as u64 > MAX_BYTES {
        return Err(invalid!("{} bytes of metadata are too many; store it as tensors", text.len()));
    }
    Ok(text.into_bytes())
}

pub(crate) fn read<T: DeserializeOwned>(format: &str, file: &OpenFile) -> Result<T> {
    let path = &file.path;
    if file.bytes > MAX_BYTES {
        return Err(damaged!(path, "{} bytes are too many for a manifest", file.bytes));
    }
    let text = file.read_vec(0, file.bytes)?;
    let Envelope { format: found, version, body: Nothing {} } =
        serde_json::from_slice(&text).map_err(|error| damaged!(path, "{error}"))?;
    // The version is judged first, since a later one may have another kind of checksum.
    if found == format && version > FORMAT_VERSION {
        return Err(Error::NewerVersion {
            path: path.clone(),
            found: version,
            supported: FORMAT_VERSION,
        });
    }
    match text.split_at_checked(first_line(&[]).len()) {
        Some((line, rest)) if line == first_line(rest).as_bytes() => {}
        _ => return Err(damaged!(path, "the checksum does not match")),
    }
    if found != format {
        return Err(malformed!(path, "this is a '{found}', not a '{format}'"));
    }
    serde_json::from_slice(&text).map_err(|error| malformed!(path, "{error}"))
}

/// The metadata `name` as JSON, if that gives it back.
pub fn to_json(name: &str, value: &impl Serialize) -> Result<serde_json::Value> {
    let invalid =
        |reason: &dyn Display| invalid!("metadata '{name}' cannot be stored as JSON: {reason}");
    let json = serde_json::to_value(value).map_err(|error| invalid(&error))?;
    // The parser bounds nesting and the writer does not: refuse now what could never be read.
    let nested = format!("[[[[{json}]]]]");
    serde_json::from_str::<serde_json::Value>(&nested).map_err(|error| invalid(&error))?;
    // `serde_json` has made `null` of such numbers, so they are sought in a tree that keeps them.
    match non_finite(&Value::serialized(value).map_err(|error| invalid(&error))?) {
        Some(number) => Err(invalid(&format_args!("it holds {number}"))),
        None => Ok(json),
    }
}

fn non_finite(value: &Value) -> Option<f64> {
    match value {
        Value::Float(number) => Some(*number).filter(|number| !number.is_finite()),
        Value::Array(items) => items.iter().find_map(non_finite),
        Value::Map(entries) => entries.iter().find_map(|(_, value)| non_finite(value)),
        _ => None,
    }
}

/// What the caller stores beside the numbers, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Metadata(pub(crate) BTreeMap<String, serde_json::Value>);

impl Metadata {
    pub(crate) fn set(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.0.insert(name.into(), to_json(name, value)?);
        Ok(())
    }

    /// `origin` is the file to blame if the value is not a `T`.
    pub(crate) fn get<T: DeserializeOwned>(&self, name: &str, origin: &Path) -> Result<Option<T>> {
        let value = self.0.get(name).map(T::deserialize).transpose();
        value.map_err(|error| malformed!(origin, "metadata '{name}': {error}"))
    }
}
