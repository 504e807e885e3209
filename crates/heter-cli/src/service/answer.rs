//! An inference's answer, as JSON with any binary outputs after it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use bytemuck::cast_slice;
use hyper::body::{Frame, SizeHint};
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

impl AsRef<[u8]> for Values {
    fn as_ref(&self) -> &[u8] {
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
            true => Place::Parameters { binary_data_size: values.as_ref().len() },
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
    outputs: Vec<Output>,
    pool: &Arc<Pool>,
) -> Result<Response, Refusal> {
    let headers = outputs.iter().map(Output::header).collect();
    let header = Header { model_name, model_version, id: request.id.as_deref(), outputs: headers };
    let mut json = serde_json::to_vec(&header).map_err(Refusal::internal)?;
    json.shrink_to_fit();
    let json_bytes = json.len();
    let mut parts = VecDeque::from([Bytes::from_owner(Held::new(pool, json)?)]);
    for output in outputs.into_iter().filter(|output| output.is_binary) {
        parts.push_back(Bytes::from_owner(Held::new(pool, output.values)?));
    }
    let (has_binary, body) = (parts.len() > 1, Body::new(Parts(parts)));
    Ok(match has_binary {
        true => ([(CONTENT_TYPE, BINARY), (JSON_LENGTH, json_bytes.into())], body).into_response(),
        false => ([(CONTENT_TYPE, JSON)], body).into_response(),
    })
}

/// A body whose parts are sent from where they lie.
struct Parts(VecDeque<Bytes>);

impl HttpBody for Parts {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.pop_front().map(|part| Ok(Frame::data(part))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.iter().map(|part| part.len() as u64).sum())
    }
}
