//! The protocol's paths.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::answer::{self, JSON_LENGTH, json_response};
use super::inference::{self, Signature};
use super::limits::Held;
use super::refusal::Refusal;
use super::{Service, request};

const PLATFORM: &str = "heter-ps";
/// No longer body is even parsed by a thread that has other connections to serve.
const BRIEF_BYTES: usize = 32 << 10;

type Shared = State<Arc<Service>>;
type Reply = Result<Response, Refusal>;
type Named = Result<Path<ModelPath>, PathRejection>;

#[derive(Deserialize)]
struct ModelPath {
    name: String,
    version: Option<String>,
}

pub(super) fn router(service: Arc<Service>) -> Router {
    let health = |word: &'static str| get(async move || json_response(&json!({ word: true })));
    let mut router = Router::new()
        .route("/v2", get(server_metadata))
        .route("/v2/health/live", health("live"))
        .route("/v2/health/ready", health("ready"))
        .route("/metrics", get(metrics));
    for model in ["/v2/models/{name}", "/v2/models/{name}/versions/{version}"] {
        router = router
            .route(model, get(model_metadata))
            .route(&format!("{model}/ready"), get(model_ready))
            .route(&format!("{model}/config"), get(model_config))
            .route(&format!("{model}/infer"), post(infer));
    }
    router.fallback(unknown_path).method_not_allowed_fallback(wrong_method).with_state(service)
}

async fn unknown_path(uri: Uri) -> Refusal {
    let path = uri.path();
    Refusal::not_found(format_args!("nothing is at {path}; requests go to /v2/models/NAME/infer"))
}

async fn wrong_method(method: Method, uri: Uri) -> Refusal {
    let cause = format_args!("{} does not take {method}", uri.path());
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, cause)
}

async fn server_metadata() -> Response {
    let (version, extensions) = (env!("CARGO_PKG_VERSION"), ["binary_tensor_data"]);
    json_response(&json!({ "name": PLATFORM, "version": version, "extensions": extensions }))
}

async fn metrics(State(service): Shared) -> Reply {
    let text = service.metrics.text(&service.served().model).map_err(Refusal::internal)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

/// Answers with what `describe` makes of the model's name, version and signature.
fn describe(
    service: &Service,
    path: Named,
    describe: impl FnOnce(&str, &str, Signature) -> Value,
) -> Reply {
    let (Path(path), served) = (path.map_err(Refusal::bad)?, service.served());
    let target = served.target(&path.name, path.version.as_deref())?;
    Ok(json_response(&describe(&path.name, served.model.version(), Signature::of(target))))
}

async fn model_ready(State(service): Shared, path: Named) -> Reply {
    describe(&service, path, |name, _, _| json!({ "name": name, "ready": true }))
}

async fn model_metadata(State(service): Shared, path: Named) -> Reply {
    describe(&service, path, |name, version, Signature { inputs, outputs }| {
        json!({
            "name": name, "versions": [version], "platform": PLATFORM,
            "inputs": inputs, "outputs": outputs,
        })
    })
}

/// The metadata again, in the words of Triton's model configuration.
async fn model_config(State(service): Shared, path: Named) -> Reply {
    describe(&service, path, |name, _, Signature { inputs, outputs }| {
        let [input, output] = [inputs, outputs].map(|ports| {
            Vec::from_iter(ports.iter().map(|port| {
                let data_type = format!("TYPE_{}", port.datatype.replace("BYTES", "STRING"));
                json!({ "name": port.name, "data_type": data_type, "dims": port.shape })
            }))
        });
        json!({
            "name": name, "platform": PLATFORM, "max_batch_size": 0, "input": input, "output": output,
        })
    })
}

async fn infer(State(service): Shared, path: Named, request: Request) -> Reply {
    let (started, Path(path)) = (Instant::now(), path.map_err(Refusal::bad)?);
    let is_known = service.served().target(&path.name, None).is_ok();
    let label = if is_known { path.name.clone() } else { String::new() };
    let response = answer(service.clone(), path, request).await.into_response();
    service.metrics.count(&label, response.status(), started.elapsed());
    Ok(response)
}

async fn answer(service: Arc<Service>, path: ModelPath, request: Request) -> Reply {
    let (head, body) = request.into_parts();
    let late = |_| {
        let cause =
            format_args!("the body took over {:?}, which is --timeout", service.limits.timeout);
        Refusal::new(StatusCode::REQUEST_TIMEOUT, cause)
    };
    let body = tokio::time::timeout(service.limits.timeout, receive(&service, body));
    let body = body.await.map_err(late)??;
    let json_bytes = json_bytes(&head.headers)?;
    if body.as_ref().len() <= BRIEF_BYTES
        && let Some(response) = compute(&service, &path, body.as_ref(), json_bytes, true)?
    {
        return Ok(response);
    }
    let compute = move || compute(&service, &path, body.as_ref(), json_bytes, false);
    let computed = tokio::task::spawn_blocking(compute).await.map_err(Refusal::internal)?;
    computed?.ok_or_else(|| Refusal::internal("the request was put off twice"))
}

/// The answer, or with `only_brief` none if it would keep a thread from its other connections.
fn compute(
    service: &Service,
    path: &ModelPath,
    body: &[u8],
    json_bytes: Option<usize>,
    only_brief: bool,
) -> Result<Option<Response>, Refusal> {
    // The version is taken only now, so that a slow client keeps no old one alive.
    let served = service.served();
    let target = served.target(&path.name, path.version.as_deref())?;
    let request = request::parse(body, json_bytes, &service.limits)?;
    if only_brief
        && (service.limits.may_spill || !inference::is_brief(target, &request, body.len()))
    {
        return Ok(None);
    }
    let outputs = inference::run(target, &request, &service.limits)?;
    answer::encode(&path.name, served.model.version(), &request, outputs, &service.pool).map(Some)
}

async fn receive(service: &Service, mut body: Body) -> Result<Held, Refusal> {
    let (limit, promised) = (service.limits.body_bytes, body.size_hint());
    let too_large = || Refusal::too_large(format_args!("the body is over {limit} bytes"));
    if promised.lower() > limit as u64 {
        return Err(too_large());
    }
    let most = promised.upper().map_or(limit, |bytes| bytes as usize);
    let mut held = Held::new(&service.pool, Vec::new())?;
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| Refusal::bad(format_args!("the body: {error}")))?;
        let Some(bytes) = frame.data_ref() else { continue };
        if held.as_ref().len() + bytes.len() > limit {
            return Err(too_large());
        }
        held.extend(bytes, most)?;
    }
    Ok(held)
}

/// The length of the JSON, if binary tensors follow it.
fn json_bytes(headers: &HeaderMap) -> Result<Option<usize>, Refusal> {
    if let Some(encoding) = headers.get(CONTENT_ENCODING).filter(|&own| own != "identity") {
        let cause = format_args!("Content-Encoding {encoding:?} is not read; send it uncompressed");
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause));
    }
    let Some(text) = headers.get(JSON_LENGTH) else { return Ok(None) };
    let bytes = text.to_str().ok().and_then(|text| text.parse().ok());
    let wrong =
        || Refusal::bad(format_args!("Inference-Header-Content-Length {text:?} is no length"));
    bytes.map(Some).ok_or_else(wrong)
}
