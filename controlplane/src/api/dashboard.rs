//! `GET /ui/`: the dashboard's files, which are part of the binary. They hold no data, so they are open to all.

use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use otela_common::api::Access;

use super::operation::Operation;
use super::refusal::Refusal;

const INDEX: &str = "index.html";

/// The page reaches only its own node, and the browser refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const MEDIA_TYPES: [(&str, &str); 4] = [
    (".html", "text/html"),
    (".css", "text/css"),
    (".js", "text/javascript"),
    (".svg", "image/svg+xml"),
];

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../ui/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "base.css",
    "dom.js",
    "events.js",
    "format.js",
    "icon.svg",
    "index.html",
    "layout.css",
    "main.js",
    "mesh.js",
    "models.js",
    "panels.css",
    "plots.js",
    "prompt.js",
    "summary.js",
    "table.js",
    "workers.js",
];

pub(super) fn operations() -> Vec<Operation> {
    let named = Operation::get("/ui/{file}", async |uri: Uri| {
        file(uri.path().trim_start_matches("/ui/"))
    })
    .summary("A file of the dashboard")
    .reply_as(200, &MEDIA_TYPES.map(|(_, kind)| kind), "The file")
    .refusal(404, "There is no such file");
    // The address is relative, so that it holds behind a proxy's prefix.
    let bare = Operation::get("/ui", async || Redirect::temporary("ui/"))
        .summary("Leads to the dashboard")
        .reply_as(200, &["text/html"], "The page, after the redirect")
        .reply_as(307, &[], "To /ui/");
    let index = Operation::get("/ui/", async || file(INDEX))
        .summary("The dashboard")
        .reply_as(200, &["text/html"], "The page");
    Vec::from([bare, index, named].map(|it| it.access(Access::Open)))
}

fn file(name: &str) -> Result<Response, Refusal> {
    let text = FILES.iter().find(|(known, _)| *known == name);
    let kind = MEDIA_TYPES.iter().find(|(end, _)| name.ends_with(end));
    let (Some((_, text)), Some((_, kind))) = (text, kind) else {
        let hint = "the dashboard is at /ui/";
        return Err(Refusal::new(StatusCode::NOT_FOUND, "no such file", hint));
    };
    let headers = [
        (header::CONTENT_TYPE, &*format!("{kind}; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // An upgrade must not leave a browser with files of two releases.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, *text).into_response())
}
