//! `GET /v1/admin/usage`.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Uri, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use strum::VariantArray;
use utoipa::openapi::HttpMethod::Get;
use utoipa::{IntoParams, ToSchema};

use super::spreadsheet;
use crate::api::operation::Operation;
use crate::api::refusal::Refusal;
use crate::api::request::{self, Parameters};
use crate::store::{Dimension, Question, Store, Time, UsageRow};

const CSV: &str = "text/csv";

/// A misspelt range would give a wrong bill, so unknown names are refused.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Asked {
    /// Any of key, team, model, worker, site, day and hour, with commas. Without it, there is one row.
    #[serde(rename = "group_by")]
    _group_by: Option<String>,
    /// The start of the range, which is taken back to a whole hour.
    #[param(value_type = Option<String>)]
    from: Option<Time>,
    /// Its end, which is not part of it, and is taken on to a whole hour.
    #[param(value_type = Option<String>)]
    to: Option<Time>,
    /// Only the key with this name or ID.
    key: Option<String>,
    /// Only the team with this name or ID.
    team: Option<String>,
    /// Only so many rows, those with the most tokens first.
    #[serde(default, deserialize_with = "request::whole")]
    top: Option<u32>,
    /// `json` or `csv`. `Accept: text/csv` does the same.
    #[param(value_type = Option<String>)]
    format: Option<Format>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Csv,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct UsageReport {
    pub rows: Vec<UsageRow>,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::of_store(Get, "/v1/admin/usage", report)
            .summary("Requests and tokens, summed over a range of time")
            .parameters::<Asked>()
            .reply_or::<UsageReport>(200, &[CSV], "One row for each group")
            .refusal(404, "No such key or team"),
    ]
}

async fn report(
    State(store): State<Store>,
    (uri, headers): (Uri, HeaderMap),
    Parameters(asked): Parameters<Asked>,
) -> Result<Response, Refusal> {
    let question = Question {
        key: asked.key,
        team: asked.team,
        top: asked.top,
        ..question(&uri, Dimension::VARIANTS, asked.from, asked.to)?
    };
    let rows = store.usage(&question).await?;
    let accepts_csv = headers
        .get(header::ACCEPT)
        .is_some_and(|it| it.as_bytes().starts_with(CSV.as_bytes()));
    Ok(match (asked.format, accepts_csv) {
        (Some(Format::Csv), _) | (None, true) => {
            let kind = [(header::CONTENT_TYPE, "text/csv; charset=utf-8")];
            (kind, spreadsheet::csv(&question.group_by, &rows)).into_response()
        }
        _ => Json(UsageReport { rows }).into_response(),
    })
}

/// It reads `group_by` from the URI, where that may be repeated.
pub(super) fn question(
    uri: &Uri,
    known: &[Dimension],
    from: Option<Time>,
    to: Option<Time>,
) -> Result<Question, Refusal> {
    if from.zip(to).is_some_and(|(from, to)| from >= to) {
        return Err(Refusal::invalid(
            "invalid to",
            "write a time after `from`; `to` itself is not counted",
        ));
    }
    let pairs = Query::<Vec<(String, String)>>::try_from_uri(uri)
        .unwrap_or_default()
        .0;
    let lists = pairs.iter().filter(|(name, _)| name == "group_by");
    let mut group_by = Vec::new();
    for word in lists
        .flat_map(|(_, list)| list.split(','))
        .map(str::trim)
        .filter(|it| !it.is_empty())
    {
        let Some(dimension) = known.iter().find(|it| it.fields()[0] == word) else {
            let names = Vec::from_iter(known.iter().map(|it| it.fields()[0]));
            let hint = format!("write any of {}, with commas", names.join(", "));
            return Err(Refusal::invalid("invalid group_by", hint));
        };
        if !group_by.contains(dimension) {
            group_by.push(*dimension);
        }
    }
    Ok(Question {
        group_by,
        from,
        to,
        ..Question::default()
    })
}
