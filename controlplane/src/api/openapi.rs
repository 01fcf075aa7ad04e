//! `GET /openapi.yaml` and `/openapi.json`: every [`Operation`] as one OpenAPI 3.1 document.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use axum::Json;
use axum::http::header;
use otela_common::api::Access;
use serde_json::{Value, json};
use utoipa::PartialSchema;
use utoipa::openapi::path::{self, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{ApiKey, ApiKeyValue, HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{Components, Info, OpenApi, Paths, Required, SecurityRequirement};

use super::operation::{JSON, Operation, Schemas, reference, schemas};
use super::words::{PeerId, PeerName, ServiceName};

const YAML: &str = "application/yaml";
const ABOUT: &str = "Every node serves these routes on its HTTP port. Clients show an API key, and \
    operators the admin token. A node that allows anonymous callers asks for neither, except for a write.";

static DOCUMENT: LazyLock<Value> = LazyLock::new(document);

pub(super) fn operations() -> Vec<Operation> {
    let as_yaml = async || {
        let text = serde_saphyr::to_string(&*DOCUMENT).expect("JSON can be written as YAML");
        ([(header::CONTENT_TYPE, YAML)], text)
    };
    vec![
        Operation::get("/openapi.yaml", as_yaml)
            .summary("The OpenAPI document as YAML")
            .reply_as(200, &[YAML], "OpenAPI 3.1"),
        Operation::get("/openapi.json", async || Json(&*DOCUMENT))
            .summary("The OpenAPI document as JSON")
            .reply_as(200, &[JSON], "OpenAPI 3.1"),
    ]
}

fn document() -> Value {
    let mut document = OpenApi::new(Info::new("otela", env!("CARGO_PKG_VERSION")), Paths::new());
    document.info.description = Some(ABOUT.to_owned());
    document.components = Some(credentials());
    let (mut requests, mut replies) = (
        vec![
            schemas::<PeerId> as Schemas,
            schemas::<PeerName>,
            schemas::<ServiceName>,
        ],
        vec![],
    );
    for mut operation in super::operations().map(with_shared_refusals) {
        requests.append(&mut operation.request_types);
        replies.append(&mut operation.reply_types);
        // OpenAPI has no wildcard that spans segments.
        let (path, method) = (operation.path.replace("{*", "{"), operation.method.clone());
        let described = describe(operation);
        document
            .paths
            .add_path_operation(path, vec![method], described);
    }
    let (mut named, mut written) = (by_name(requests), by_name(replies));
    written.values_mut().for_each(as_written);
    named.append(&mut written);
    let mut document = json!(document);
    document["components"]["schemas"] = json!(named);
    document
}

fn by_name(types: Vec<Schemas>) -> BTreeMap<String, Value> {
    let mut named = BTreeMap::new();
    for (name, schema) in types.into_iter().flat_map(|schemas| schemas()) {
        let earlier = named.insert(name.clone(), json!(schema));
        debug_assert!(earlier.is_none_or(|it| it == named[&name]), "two {name}");
    }
    named
}

/// Describes a reply as it is written. A flattened struct's fields join the others. Defaults are for
/// reading other releases: this one leaves out only what may be null.
fn as_written(schema: &mut Value) {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut required = list(&schema["required"]);
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (name, property) in properties.into_iter().flatten() {
        let default = property.as_object_mut().and_then(|it| it.remove("default"));
        required.extend(default.filter(|it| !it.is_null()).map(|_| json!(name)));
    }
    let parts = schema.as_object_mut().and_then(|it| it.remove("allOf"));
    for mut part in list(&parts.unwrap_or_default()) {
        as_written(&mut part);
        schema["type"] = json!("object");
        required.extend(list(&part["required"]));
        for (name, property) in part["properties"].as_object().into_iter().flatten() {
            schema["properties"][name] = property.clone();
        }
    }
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    let choices = schema.get_mut("oneOf").and_then(Value::as_array_mut);
    choices.into_iter().flatten().for_each(as_written);
}

fn credentials() -> Components {
    let bearer = |about| {
        let scheme = HttpBuilder::new().scheme(HttpAuthScheme::Bearer);
        SecurityScheme::Http(scheme.description(Some(about)).build())
    };
    let admin = bearer("security.admin_token, or admin-token in the config folder");
    let in_header = SecurityScheme::ApiKey(ApiKey::Header(ApiKeyValue::new("X-Api-Key")));
    let mut components = Components::new();
    components.add_security_scheme("apiKey", bearer("A client's API key"));
    components.add_security_scheme("apiKeyHeader", in_header);
    components.add_security_scheme("adminToken", admin);
    components
}

fn describe(operation: Operation) -> path::Operation {
    let mut described = operation.described;
    let variables = operation.path.split('/');
    for name in variables.filter_map(|it| it.strip_prefix('{')?.strip_suffix('}')) {
        let schema = match name {
            _ if operation.of_store.is_some() => String::schema(),
            "id" | "peer" => reference::<PeerName>(),
            "name" => reference::<ServiceName>(),
            _ => String::schema(),
        };
        let rest = "The rest of the path, with any number of segments";
        let parameter = ParameterBuilder::new()
            .name(name.trim_start_matches('*'))
            .parameter_in(ParameterIn::Path)
            .required(Required::True)
            .description(name.starts_with('*').then_some(rest))
            .schema(Some(schema));
        let parameters = described.parameters.get_or_insert_default();
        parameters.push(parameter.build().into());
    }
    let by = |scheme| SecurityRequirement::new(scheme, [""; 0]);
    let (admin, nothing) = (by("adminToken"), SecurityRequirement::default());
    let (tag, security) = match operation.access {
        Access::Health | Access::Open | Access::Console => ("operators", vec![]),
        Access::Operator => ("operators", vec![admin, nothing]),
        Access::Admin => ("operators", vec![admin]),
        Access::Key => ("clients", vec![by("apiKey"), by("apiKeyHeader")]),
        Access::Client => (
            "clients",
            vec![by("apiKey"), by("apiKeyHeader"), admin, nothing],
        ),
    };
    (described.tags, described.security) = (Some(vec![tag.to_owned()]), Some(security));
    let id = format!("{}{}", json!(operation.method), operation.path);
    let id = id.replace(['"', '{', '*', '}'], "");
    described.operation_id = Some(id.replace(['/', '.', '-'], "_"));
    described.description = (operation.is_for_heads).then(|| "Only a head has this route.".into());
    described
}

/// Adds what can be answered before a handler runs.
fn with_shared_refusals(mut operation: Operation) -> Operation {
    operation = operation.refusal(400, "The request is not valid");
    if operation.described.request_body.is_some() {
        operation = operation.refusal(413, "The body is too large");
    }
    operation = match operation.access {
        Access::Health => return operation,
        Access::Open | Access::Console => operation,
        Access::Operator | Access::Admin => operation
            .refusal(401, "The admin token is missing or wrong")
            .refusal(403, "Not allowed from there"),
        Access::Client | Access::Key => operation
            .refusal(401, "The API key is missing or wrong")
            .refusal(403, "The caller is not served here")
            .refusal(503, "The token cannot be checked just now"),
    };
    operation.refusal(429, "The rate limit is reached")
}
