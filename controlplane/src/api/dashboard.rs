//! `GET /ui/`: the console's files, which are part of the binary. They hold no data, so they are open to all.

use std::sync::LazyLock;

use axum::http::{HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use data_encoding::BASE64;
use otela_common::api::Access;
use sha2::{Digest, Sha256};

use super::operation::Operation;
use super::refusal::Refusal;

const INDEX: &str = "index.html";
const OPENER_POLICY: HeaderName = HeaderName::from_static("cross-origin-opener-policy");

/// The page reaches only its own node, and the browser refuses to parse any string as markup. Its one
/// inline script is the import map, which is allowed by its digest.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let page = include_str!("../../ui/index.html");
    let map = page.split_once(r#"<script type="importmap">"#);
    let map = map.and_then(|(_, rest)| rest.split_once("</script>"));
    let digest = BASE64.encode(&Sha256::digest(map.expect("the page has an import map").0));
    format!(
        "default-src 'none'; script-src 'self' 'sha256-{digest}'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'"
    )
});

const MEDIA_TYPES: [(&str, &str); 4] = [
    (".html", "text/html"),
    (".css", "text/css"),
    ("js", "text/javascript"),
    (".svg", "image/svg+xml"),
];

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../ui/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "frame.js",
    "icon.svg",
    "index.html",
    "lib/api.js",
    "lib/chat.js",
    "lib/events.js",
    "lib/format.js",
    "lib/load.js",
    "lib/members.js",
    "lib/place.js",
    "lib/session.js",
    "lib/shared.js",
    "main.js",
    "parts/bits.js",
    "parts/dialog.js",
    "parts/fields.js",
    "parts/limits.js",
    "parts/mesh.js",
    "parts/plot.js",
    "parts/prompt.js",
    "parts/stored-list.js",
    "parts/table.js",
    "parts/usage-plot.js",
    "style/base.css",
    "style/frame.css",
    "style/parts.css",
    "style/table.css",
    "style/views.css",
    "vendor/hooks.mjs",
    "vendor/preact.mjs",
    "vendor/uPlot.esm.js",
    "vendor/uPlot.min.css",
    "views/account.js",
    "views/aliases.js",
    "views/any-route.js",
    "views/audit.js",
    "views/drain.js",
    "views/dry-run.js",
    "views/join.js",
    "views/keys.js",
    "views/models.js",
    "views/node.js",
    "views/overview.js",
    "views/requests.js",
    "views/routing.js",
    "views/sign-in.js",
    "views/teams.js",
    "views/try.js",
    "views/usage.js",
    "views/worker.js",
    "views/workers.js",
];

pub(super) fn operations() -> Vec<Operation> {
    let named = Operation::get("/ui/{*file}", async |uri: Uri| {
        file(uri.path().trim_start_matches("/ui/"))
    })
    .summary("A file of the console")
    .reply_as(200, &MEDIA_TYPES.map(|(_, kind)| kind), "The file")
    .refusal(404, "There is no such file");
    // The address is relative, so that it holds behind a proxy's prefix.
    let bare = Operation::get("/ui", async || Redirect::temporary("ui/"))
        .summary("Leads to the console")
        .reply_as(200, &["text/html"], "The page, after the redirect")
        .reply_as(307, &[], "To /ui/");
    let index = Operation::get("/ui/", async || file(INDEX))
        .summary("The console")
        .reply_as(200, &["text/html"], "The page");
    Vec::from([bare, index, named].map(|it| it.access(Access::Console)))
}

fn file(name: &str) -> Result<Response, Refusal> {
    let text = FILES.iter().find(|(known, _)| *known == name);
    let kind = MEDIA_TYPES.iter().find(|(end, _)| name.ends_with(end));
    let (Some((_, text)), Some((_, kind))) = (text, kind) else {
        let hint = "the console is at /ui/";
        return Err(Refusal::new(StatusCode::NOT_FOUND, "no such file", hint));
    };
    let headers = [
        (header::CONTENT_TYPE, &*format!("{kind}; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, &POLICY),
        // A page that opens this one, or that it opens, gets no hold of its window.
        (OPENER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // An upgrade must not leave a browser with files of two releases.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, *text).into_response())
}
