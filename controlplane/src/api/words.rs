//! The schemas of texts that have a fixed form.

use strum::VariantNames;
use utoipa::ToSchema;
use utoipa::openapi::{ObjectBuilder, Ref, Type};

use crate::net::Path;

/// The ID of a record in the table.
#[derive(ToSchema)]
#[schema(value_type = String, pattern = "^[1-9A-HJ-NP-Za-km-z]{46,128}$")]
pub(super) struct PeerId(());

/// A node's ID, its name, or at least 4 characters from either end of its ID.
#[derive(ToSchema)]
#[schema(value_type = String)]
pub(super) struct PeerName(());

/// Such as `llm`.
#[derive(ToSchema)]
#[schema(value_type = String, pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,79}$", examples("llm"))]
pub(super) struct ServiceName(());

pub(super) fn one_of<'a>(words: impl IntoIterator<Item = &'a str>) -> ObjectBuilder {
    let text = ObjectBuilder::new().schema_type(Type::String);
    text.enum_values(Some(words))
}

pub(super) fn peer() -> Ref {
    Ref::from_schema_name(PeerName::name())
}

pub(super) fn phase() -> ObjectBuilder {
    one_of(["ready", "joining", "draining"])
}

/// The way from this node to one that it is connected to, or to itself.
pub(super) fn path() -> ObjectBuilder {
    one_of(Path::VARIANTS.iter().copied().chain(["self"]))
}
