//! An inference's answer, as JSON with any binary outputs after it.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use bytemuck::cast_slice;
use serde::Serialize;

use super::limits::{Held, Pool};
use super::refusal::Refusal;
use super::request::Request;

/// In a request or an answer with binary tensors, the length of the JSON before them.
pub(super) const JSON_LENGTH: HeaderName =
    HeaderName::from_static("inference-header-content-length");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const BINARY: HeaderValue = HeaderValue::from_static("application/octet-stream");

pub(super) struct Output {
    pub(super) name: &'static str,
    pub(super) shape: Vec<usize>,
    pub(super) values: Values,
    pub(super) is_binary: bool,
}

/// In JSON a float has the fewest digits that read back as the same bits.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Values {
    Floats(Vec<f32>),
    Bools(Vec<bool>),
}

impl Values {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Floats(values) => cast_slice(values),
            Self::Bools(values) => cast_slice(values),
        }
    }
}

#[derive(Serialize)]
struct Header<'a> {
    model_name: &'a str,
    model_version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    outputs: Vec<OutputHeader<'a>>,
}

#[derive(Serialize)]
struct OutputHeader<'a> {
    name: &'a str,
    datatype: &'a str,
    shape: &'a [usize],
    #[serde(flatten)]
    place: Place<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Place<'a> {
    Data(&'a Values),
    Parameters { binary_data_size: usize },
}

impl Output {
    fn header(&self) -> OutputHeader<'_> {
        let Self { name, shape, values, is_binary } = self;
        let datatype = if matches!(values, Values::Floats(_)) { "FP32" } else { "BOOL" };
        let place = match is_binary {
            true => Place::Parameters { binary_data_size: values.bytes().len() },
            false => Place::Data(values),
        };
        OutputHeader { name, datatype, shape, place }
    }
}

pub(super) fn json_response(value: &serde_json::Value) -> Response {
    ([(CONTENT_TYPE, JSON)], value.to_string()).into_response()
}

/// The answer counts against `pool` until its client has taken it.
pub(super) fn encode(
    model_name: &str,
    model_version: &str,
    request: &Request,
    outputs: &[Output],
    pool: &Arc<Pool>,
) -> Result<Response, Refusal> {
    let headers = outputs.iter().map(Output::header).collect();
    let header = Header { model_name, model_version, id: request.id.as_deref(), outputs: headers };
    let mut body = serde_json::to_vec(&header).map_err(Refusal::internal)?;
    let json_bytes = body.len();
    let binary = outputs.iter().filter(|output| output.is_binary).map(|own| own.values.bytes());
    body.reserve_exact(binary.clone().map(<[u8]>::len).sum());
    binary.for_each(|bytes| body.extend_from_slice(bytes));
    let body = Bytes::from_owner(Held::new(pool, body)?);
    Ok(match outputs.iter().any(|output| output.is_binary) {
        true => ([(CONTENT_TYPE, BINARY), (JSON_LENGTH, json_bytes.into())], body).into_response(),
        false => ([(CONTENT_TYPE, JSON)], body).into_response(),
    })
}
