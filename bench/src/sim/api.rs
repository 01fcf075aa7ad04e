//! The HTTP routes of the simulated engine.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::{FutureExt, StreamExt, future, stream};
use serde_json::{Value, json};

use super::engine::{Accepted, Decoding, Engine};
use super::reply::{Api, Reply, embedding, unix_time};
use super::request::Request;
use super::{Headers, SimEngineArgs};

const MAX_BODY_BYTES: usize = 128 << 20;
const MAX_DIMENSIONS: usize = 4096;
const MAX_EMBEDDING_INPUTS: usize = 2048;

type Shared = State<Arc<Engine>>;

pub(super) fn router(settings: SimEngineArgs) -> Router {
    let engine = Arc::new(Engine::new(settings));
    Router::new()
        .route("/v1/models", get(models))
        .route(
            "/v1/chat/completions",
            post(|engine, body| complete(engine, body, Api::Chat)),
        )
        .route(
            "/v1/completions",
            post(|engine, body| complete(engine, body, Api::Text)),
        )
        .route("/v1/embeddings", post(embeddings))
        .route_layer(middleware::from_fn_with_state(engine.clone(), check_key))
        .route(
            "/health",
            get(async || Json(json!({"status": "ok", "simulated": true}))),
        )
        .route(
            "/metrics",
            get(async |State(engine): Shared| engine.metrics()),
        )
        .fallback(async || {
            Refusal(
                StatusCode::NOT_FOUND,
                "the simulated engine has no such route".into(),
            )
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(engine)
}

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        let kind = if status.is_client_error() {
            "invalid_request_error"
        } else {
            "server_error"
        };
        (
            status,
            Json(json!({"error": {"message": message, "type": kind, "param": null, "code": status.as_u16()}})),
        )
            .into_response()
    }
}

fn bad_request(message: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, message.to_string())
}

async fn check_key(
    State(engine): Shared,
    headers: HeaderMap,
    request: axum::extract::Request,
    next: Next,
) -> Response {
    let given = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    match engine.settings.api_key.as_deref() {
        Some(key) if given != Some(key) => {
            Refusal(StatusCode::UNAUTHORIZED, "missing or wrong API key".into()).into_response()
        }
        _ => next.run(request).await,
    }
}

async fn models(State(engine): Shared) -> Json<Value> {
    let entry =
        |id| json!({"id": id, "object": "model", "created": unix_time(), "owned_by": "simulated"});
    Json(
        json!({"object": "list", "data": engine.settings.models.iter().map(entry).collect::<Vec<_>>()}),
    )
}

/// The request and the model that it asks for.
fn parse(engine: &Engine, body: &[u8]) -> Result<(Request, String), Refusal> {
    let request: Request = serde_json::from_slice(body).map_err(bad_request)?;
    let served = &engine.settings.models;
    let wanted = request.model.as_ref();
    let Some(model) = served
        .iter()
        .find(|model| wanted.is_none_or(|wanted| wanted == *model))
    else {
        let message = format!("no such model; this engine serves {}", served.join(", "));
        return Err(Refusal(StatusCode::NOT_FOUND, message));
    };
    Ok((request, model.clone()))
}

fn accept(engine: &Arc<Engine>, tokens: usize) -> Result<Accepted, Refusal> {
    let context = engine.settings.context_tokens;
    if tokens > context {
        return Err(bad_request(format!(
            "the request needs {tokens} tokens, but the context holds {context}"
        )));
    }
    engine
        .accept()
        .ok_or_else(|| Refusal(StatusCode::SERVICE_UNAVAILABLE, "the queue is full".into()))
}

async fn complete(State(engine): Shared, body: Bytes, api: Api) -> Result<Response, Refusal> {
    let (request, model) = parse(&engine, &body)?;
    let prompt = if api == Api::Chat {
        request.chat_prompt()
    } else {
        request.text_prompt()
    }
    .map_err(bad_request)?;
    request.check_options().map_err(bad_request)?;
    let reply = Reply::new(api, model, prompt.len(), &request);
    let accepted = accept(&engine, prompt.len().saturating_add(reply.tokens))?;
    let prefill = async move { accepted.prefill(&prompt).await };

    if !request.streamed() {
        let mut decoding = prefill.await;
        while decoding.generated_tokens < reply.tokens {
            decoding.next_token().await;
        }
        return Ok(Json(reply.whole(&decoding)).into_response());
    }
    let prefill = match engine.settings.headers {
        Headers::Early => prefill.left_future(),
        Headers::FirstToken => future::ready(prefill.await).right_future(),
    };
    let events = prefill
        .map(move |decoding| events(reply, decoding))
        .flatten_stream();
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, Body::from_stream(events.map(Ok::<_, Infallible>))).into_response())
}

fn events(reply: Reply, decoding: Decoding) -> impl stream::Stream<Item = String> {
    stream::unfold(Some((reply, decoding)), move |state| async move {
        let (reply, mut decoding) = state?;
        if decoding.generated_tokens == reply.tokens {
            return Some((reply.closing_events(&decoding), None));
        }
        let position = decoding.next_token().await;
        Some((reply.token_events(position), Some((reply, decoding))))
    })
}

async fn embeddings(State(engine): Shared, body: Bytes) -> Result<Json<Value>, Refusal> {
    let (request, model) = parse(&engine, &body)?;
    let inputs = request.embedding_inputs().map_err(bad_request)?;
    let dimensions = request.dimensions.unwrap_or(64);
    if !(1..=MAX_DIMENSIONS).contains(&dimensions) || inputs.len() > MAX_EMBEDDING_INPUTS {
        let limits =
            format!("at most {MAX_EMBEDDING_INPUTS} inputs, of 1 to {MAX_DIMENSIONS} `dimensions`");
        return Err(bad_request(limits));
    }
    let mut data = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        accept(&engine, input.len())?.prefill(input).await;
        let vector = embedding(input, dimensions);
        let encoded = match request.encoding_format.as_deref() {
            Some("base64") => {
                json!(
                    BASE64_STANDARD.encode(
                        vector
                            .iter()
                            .flat_map(|x| x.to_le_bytes())
                            .collect::<Vec<_>>()
                    )
                )
            }
            _ => json!(vector),
        };
        data.push(json!({"object": "embedding", "index": index, "embedding": encoded}));
    }
    let tokens: usize = inputs.iter().map(Vec::len).sum();
    let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
    Ok(Json(
        json!({"object": "list", "model": model, "data": data, "usage": usage}),
    ))
}
