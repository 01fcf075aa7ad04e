//! A route together with its description. The router and the OpenAPI document are both made from
//! these, so neither can lack what the other has.

use std::collections::BTreeMap;

use axum::handler::Handler;
use axum::routing::{self, MethodRouter};
use serde_json::{Value, json};

use super::schema;
use crate::node::Node;

const JSON: &str = "application/json";

/// What a caller must show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Open,
    /// The admin token, unless the node allows anonymous callers.
    Operator,
    Admin,
    /// An API key, unless the node allows anonymous callers.
    Client,
}

pub(super) struct Operation {
    /// In lower case.
    pub(super) method: &'static str,
    pub(super) path: String,
    /// `None` if the data plane answers.
    pub(super) handler: Option<MethodRouter<Node>>,
    pub(super) access: Access,
    pub(super) is_for_heads: bool,
    pub(super) summary: &'static str,
    pub(super) parameters: Vec<Value>,
    pub(super) body: Option<Value>,
    /// By status, or `default`.
    pub(super) replies: BTreeMap<String, Value>,
}

macro_rules! methods {
    ($($method:ident)*) => {$(
        pub(super) fn $method<T: 'static>(path: &str, handler: impl Handler<T, Node>) -> Self {
            Self {
                handler: Some(routing::$method(handler)),
                ..Self::of_data_plane(stringify!($method), path)
            }
        }
    )*};
}

impl Operation {
    methods!(get post patch delete);

    pub(super) fn of_data_plane(method: &'static str, path: &str) -> Self {
        Self {
            method,
            path: path.to_owned(),
            handler: None,
            access: Access::Operator,
            is_for_heads: false,
            summary: "",
            parameters: Vec::new(),
            body: None,
            replies: BTreeMap::new(),
        }
    }

    pub(super) fn summary(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    pub(super) fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// Only says so: the handler must take an [`Admin`](super::authority::Admin).
    pub(super) fn admin(self) -> Self {
        self.access(Access::Admin)
    }

    pub(super) fn open(self) -> Self {
        self.access(Access::Open)
    }

    pub(super) fn for_heads(mut self) -> Self {
        self.is_for_heads = true;
        self
    }

    /// A name that ends in `?` may be left out.
    pub(super) fn query(self, name: &str, schema: Value) -> Self {
        self.parameter("query", name, schema)
    }

    pub(super) fn parameter(mut self, place: &str, name: &str, schema: Value) -> Self {
        self.parameters.push(json!({
            "in": place,
            "name": name.trim_end_matches('?'),
            "required": !name.ends_with('?'),
            "schema": schema,
        }));
        self
    }

    pub(super) fn body(mut self, schema: Value) -> Self {
        self.body = Some(json!({"required": true, "content": {JSON: {"schema": schema}}}));
        self
    }

    pub(super) fn reply(self, status: u16, meaning: &str, schema: Value) -> Self {
        self.answer(status, meaning, json!({JSON: {"schema": schema}}))
    }

    /// A reply that is not JSON. Repeat it for each media type.
    pub(super) fn reply_as(self, status: u16, media_type: &str, meaning: &str) -> Self {
        self.answer(status, meaning, json!({media_type: {}}))
    }

    pub(super) fn reply_empty(self, status: u16, meaning: &str) -> Self {
        self.answer(status, meaning, json!({}))
    }

    pub(super) fn refusal(self, status: u16, cause: &str) -> Self {
        self.reply(status, cause, schema::refusal())
    }

    pub(super) fn answer(mut self, status: impl ToString, meaning: &str, content: Value) -> Self {
        let reply = self.replies.entry(status.to_string());
        let reply = reply.or_insert_with(|| json!({"description": meaning}));
        for (media_type, shape) in content.as_object().into_iter().flatten() {
            reply["content"][media_type] = shape.clone();
        }
        self
    }
}
