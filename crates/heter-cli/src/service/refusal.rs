//! An answer other than 200, with its cause.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::answer::json_response;

/// A cause may quote the request, which may be large.
const SHOWN_CHARS: usize = 1000;

#[derive(Debug)]
pub(super) struct Refusal {
    status: StatusCode,
    cause: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, cause: impl Display) -> Self {
        let mut cause = cause.to_string();
        if let Some((end, _)) = cause.char_indices().nth(SHOWN_CHARS) {
            cause = format!("{}…", &cause[..end]);
        }
        Self { status, cause }
    }

    pub(super) fn bad(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub(super) fn not_found(cause: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    pub(super) fn too_large(cause: impl Display) -> Self {
        let cause = format_args!("{cause}; send less at a time, or raise --max-body");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
    }

    pub(super) fn busy(cause: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    /// A fault of the server's own.
    pub(super) fn internal(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, json_response(&json!({ "error": self.cause }))).into_response()
    }
}
