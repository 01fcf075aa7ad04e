//! A route together with its description. The router, the checks of callers and the OpenAPI
//! document are all made from these, so none can lack what another has.

use axum::handler::Handler;
use axum::routing::{self, MethodFilter, MethodRouter};
use otela_common::api::{Access, Problem};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::{Content, HttpMethod, Ref, RefOr, Required, Response, Schema, path};
use utoipa::{IntoParams, ToSchema};

use crate::node::Node;
use crate::store::Store;

pub(super) const JSON: &str = "application/json";

/// Gives a type's schema and those that it refers to, by name.
pub(super) type Schemas = fn() -> Vec<(String, RefOr<Schema>)>;

pub(super) struct Operation {
    pub(super) method: HttpMethod,
    pub(super) path: String,
    /// If the data plane answers, there is neither this nor the next.
    pub(super) handler: Option<MethodRouter<Node>>,
    /// A handler that needs only the store.
    pub(super) of_store: Option<MethodRouter<Store>>,
    pub(super) access: Access,
    pub(super) is_for_heads: bool,
    pub(super) described: path::Operation,
    pub(super) request_types: Vec<Schemas>,
    pub(super) reply_types: Vec<Schemas>,
    /// Adds a refusal, in the shape that this route's have.
    pub(super) refuse: fn(Self, u16, &str) -> Self,
}

macro_rules! methods {
    ($($function:ident $method:ident),*) => {$(
        pub(super) fn $function<T: 'static>(path: &str, handler: impl Handler<T, Node>) -> Self {
            Self {
                handler: Some(routing::$function(handler)),
                ..Self::of_data_plane(HttpMethod::$method, path)
            }
        }
    )*};
}

impl Operation {
    methods!(get Get, post Post, patch Patch, delete Delete);

    /// It is for the admin, unless it is given another access.
    pub(super) fn of_store<T: 'static>(
        method: HttpMethod,
        path: &str,
        handler: impl Handler<T, Store>,
    ) -> Self {
        let operation = Self::of_data_plane(method, path).admin();
        Self {
            of_store: Some(routing::on(operation.filter(), handler)),
            ..operation
        }
    }

    pub(super) fn filter(&self) -> MethodFilter {
        match self.method {
            HttpMethod::Post => MethodFilter::POST,
            HttpMethod::Put => MethodFilter::PUT,
            HttpMethod::Patch => MethodFilter::PATCH,
            HttpMethod::Delete => MethodFilter::DELETE,
            _ => MethodFilter::GET,
        }
    }

    pub(super) fn of_data_plane(method: HttpMethod, path: &str) -> Self {
        Self {
            method,
            path: path.to_owned(),
            handler: None,
            of_store: None,
            access: Access::Operator,
            is_for_heads: false,
            described: path::Operation::new(),
            request_types: Vec::new(),
            reply_types: Vec::new(),
            refuse: Self::reply::<Problem>,
        }
    }

    pub(super) fn summary(mut self, summary: &str) -> Self {
        self.described.summary = Some(summary.to_owned());
        self
    }

    pub(super) fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// For a route that changes anything, or puts the node to work.
    pub(super) fn admin(self) -> Self {
        self.access(Access::Admin)
    }

    pub(super) fn for_heads(mut self) -> Self {
        self.is_for_heads = true;
        self
    }

    /// They are in the query, unless the type says otherwise.
    pub(super) fn parameters<T: IntoParams>(mut self) -> Self {
        let added = T::into_params(|| Some(path::ParameterIn::Query));
        let parameters = self.described.parameters.get_or_insert_default();
        parameters.extend(added.into_iter().map(RefOr::T));
        self
    }

    pub(super) fn body<T: ToSchema>(mut self) -> Self {
        let body = RequestBodyBuilder::new().required(Some(Required::True));
        let body = body.content(JSON, Content::new(Some(reference::<T>())));
        self.described.request_body = Some(body.build().into());
        self.request_types.push(schemas::<T>);
        self
    }

    pub(super) fn reply<T: ToSchema>(self, status: u16, meaning: &str) -> Self {
        self.reply_or::<T>(status, &[], meaning)
    }

    /// A reply that can also be had in these media types.
    pub(super) fn reply_or<T: ToSchema>(
        mut self,
        status: u16,
        others: &[&str],
        meaning: &str,
    ) -> Self {
        self.reply_types.push(schemas::<T>);
        let json = (JSON, Content::new(Some(reference::<T>())));
        let others = others.iter().map(|it| (*it, Content::default()));
        self.answer(status, meaning, [json].into_iter().chain(others))
    }

    /// A reply that has no type of ours, in any of these media types.
    pub(super) fn reply_as(
        self,
        status: impl ToString,
        media_types: &[&str],
        meaning: &str,
    ) -> Self {
        let content = media_types.iter().map(|it| (*it, Content::default()));
        self.answer(status, meaning, content)
    }

    pub(super) fn refusal(self, status: u16, cause: &str) -> Self {
        (self.refuse)(self, status, cause)
    }

    /// The first that is given for a status holds.
    fn answer<'a>(
        mut self,
        status: impl ToString,
        meaning: &str,
        content: impl IntoIterator<Item = (&'a str, Content)>,
    ) -> Self {
        let mut reply = Response::new(meaning);
        let content = content.into_iter();
        reply
            .content
            .extend(content.map(|(kind, it)| (kind.to_owned(), it.into())));
        let replies = &mut self.described.responses.responses;
        replies.entry(status.to_string()).or_insert(reply.into());
        self
    }
}

pub(super) fn reference<T: ToSchema>() -> RefOr<Schema> {
    Ref::from_schema_name(T::name()).into()
}

pub(super) fn schemas<T: ToSchema>() -> Vec<(String, RefOr<Schema>)> {
    let mut schemas = vec![(T::name().into_owned(), T::schema())];
    T::schemas(&mut schemas);
    schemas
}
