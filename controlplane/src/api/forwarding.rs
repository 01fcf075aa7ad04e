//! Describes the routes that the data plane answers or forwards.

#![expect(dead_code, reason = "the data plane reads these requests in place")]

use std::collections::BTreeMap;

use otela_common::api::Access;
use otela_common::dialect::anthropic::{AnthropicError, AnthropicModel, AnthropicModels};
use otela_common::dialect::openai::{Model, Models, OpenAiError};
use serde::Serialize;
use serde_json::Value;
use utoipa::openapi::Content;
use utoipa::openapi::HttpMethod::{self, Delete, Get, Patch, Post, Put};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::operation::{JSON, Operation};

/// The usual paths of service `llm` that are also served at the root.
const INFERENCE: &[&str] = &[
    "/v1/chat/completions",
    "/v1/classify",
    "/v1/completions",
    "/v1/decisions",
    "/v1/detokenize",
    "/v1/embeddings",
    "/v1/messages",
    "/v1/moderations",
    "/v1/rerank",
    "/v1/reranking",
    "/v1/responses",
    "/v1/score",
    "/v1/tokenize",
    "/v1/videos",
    "/classify",
    "/detokenize",
    "/tokenize",
];
/// Whatever an engine has below these is forwarded.
const FAMILIES: &[&str] = &[
    "/v1/audio/{*path}",
    "/v1/images/{*path}",
    "/v1/messages/{*path}",
    "/v1/responses/{*path}",
    "/v1/videos/{*path}",
];
/// An engine may answer with any status, so no error's body has a fixed shape.
const FORWARDED: [(&str, &str); 11] = [
    ("200", "The engine's reply, passed on as it arrives"),
    (
        "400",
        "The request is not valid, or nobody offers the service",
    ),
    ("401", "The key or token is missing or wrong"),
    ("403", "The key, or the workers' access control, forbids it"),
    ("404", "On a root route, nobody serves the model"),
    ("413", "The body is over routing.max_request_bytes"),
    ("429", "The rate limit is reached"),
    ("502", "No worker could be reached"),
    ("503", "No worker matches now, or all are busy"),
    ("504", "The reply did not begin in time"),
    ("default", "The engine's reply, or another refusal"),
];

#[derive(Serialize, ToSchema)]
struct InferenceRequest {
    model: String,
    stream: Option<bool>,
    #[serde(flatten)]
    for_the_engine: BTreeMap<String, Value>,
}

#[derive(IntoParams)]
struct Realtime {
    model: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
struct Steering {
    /// The worst tier of identity groups that is acceptable
    #[param(rename = "X-Otela-Fallback", nullable = false, maximum = 2)]
    fallback: Option<u8>,
    /// KEY=VALUE, matched instead of the body
    #[param(rename = "X-Otela-Identity-Group", nullable = false)]
    group: Option<String>,
    /// Only these workers, by ID or name, separated by commas
    #[param(rename = "X-Otela-Allowed-Peers", nullable = false)]
    peers: Option<String>,
    /// The lowest trust level that is acceptable
    #[param(rename = "X-Otela-Trust", nullable = false)]
    trust: Option<u8>,
    /// How many workers to start at once
    #[param(rename = "X-Otela-Race", nullable = false)]
    race: Option<u32>,
    /// Keeps a conversation on one worker
    #[param(rename = "X-Session-Id", nullable = false)]
    session: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
struct Sdk {
    /// With any value, the reply has Anthropic's shape
    #[param(rename = "anthropic-version", nullable = false)]
    version: Option<String>,
}

#[derive(IntoParams)]
struct Page {
    after_id: Option<String>,
    before_id: Option<String>,
    #[param(minimum = 1)]
    limit: Option<u32>,
}

#[derive(ToSchema)]
struct Health {
    #[schema(pattern = "^ok$")]
    status: String,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum SdkModels<'a> {
    OpenAi(Models<'a>),
    Anthropic(AnthropicModels<'a>),
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum SdkModel<'a> {
    OpenAi(Model<'a>),
    Anthropic(AnthropicModel<'a>),
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum SdkError<'a> {
    OpenAi(OpenAiError<'a>),
    Anthropic(AnthropicError<'a>),
}

pub(super) fn operations() -> Vec<Operation> {
    let mut operations = vec![
        Operation::of_data_plane(Get, "/v1/health")
            .summary("Whether the process serves")
            .access(Access::Health)
            .reply::<Health>(200, "It does"),
        for_sdks("/v1/models")
            .summary("The models that have a connected worker")
            .parameters::<Page>()
            .reply::<SdkModels>(200, "Sorted by ID; only Anthropic's list has pages")
            .refusal(400, "The limit of a page is not valid"),
        for_sdks("/v1/models/{*id}")
            .summary("One model that has a connected worker")
            .reply::<SdkModel>(200, "It has a connected worker")
            .refusal(404, "It has none"),
        dispatched(&Get, "/v1/realtime")
            .summary("Open a WebSocket to a worker that has the model")
            .parameters::<Realtime>()
            .reply_as(101, &[], "The connection is now a WebSocket"),
    ];
    for path in INFERENCE {
        let operation = dispatched(&Post, path).summary("Forward to a worker that has the model");
        operations.push(operation.body::<InferenceRequest>());
    }
    for path in FAMILIES {
        let summary = "Forward to a worker of service llm, at the same path";
        operations.extend([Get, Post, Delete].map(|it| dispatched(&it, path).summary(summary)));
    }
    for method in &[Get, Post, Put, Patch, Delete] {
        operations.extend([
            dispatched(method, "/v1/service/{name}/{*path}")
                .summary("Forward to a worker of a service"),
            forwarded(method, "/v1/p2p-service/{peer}/{name}/{*path}")
                .summary("Forward to one peer's engine, without retry"),
            forwarded(method, "/v1/_service/{name}/{*path}")
                .summary("Forward to this node's own engine"),
            forwarded(method, "/v1/p2p/{peer}/{*path}")
                .summary("Call one peer's own routes, which never changes that peer")
                .access(Access::Operator),
        ]);
    }
    operations
}

/// A route whose replies have the shape that the caller's SDK expects.
fn for_sdks(path: &str) -> Operation {
    let mut operation = Operation::of_data_plane(Get, path).access(Access::Client);
    operation.refuse = Operation::reply::<SdkError>;
    operation.parameters::<Sdk>()
}

fn forwarded(method: &HttpMethod, path: &str) -> Operation {
    let mut operation = Operation::of_data_plane(method.clone(), path).access(Access::Client);
    for (status, meaning) in FORWARDED {
        operation = operation.reply_as(status, &["*/*"], meaning);
    }
    if [Post, Put, Patch].contains(method) {
        let body = RequestBodyBuilder::new()
            .description(Some("Sent byte for byte"))
            .content(JSON, Content::new(Some(Value::schema())))
            .content("*/*", Content::default());
        operation.described.request_body = Some(body.build().into());
    }
    operation
}

/// A route on which the node chooses the worker.
fn dispatched(method: &HttpMethod, path: &str) -> Operation {
    forwarded(method, path).parameters::<Steering>()
}
