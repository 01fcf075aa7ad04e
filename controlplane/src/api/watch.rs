//! `GET /v1/dnt/watch`: the table, and then its changes, as server-sent events.
//!
//! Changes are worked out when the client can take them. So a slow one holds no queue: it skips
//! the states in between.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use libp2p::futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::operation::Operation;
use super::refusal::Refusal;
use super::table::{self, Entries, Table};
use crate::node::{Command, Node};

/// Far fewer than the calls that are served at once, so that watchers cannot crowd out the rest.
const MAX_WATCHERS: usize = 128;

#[derive(Clone)]
pub(super) struct Seats(Arc<Semaphore>);

impl Default for Seats {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_WATCHERS)))
    }
}

/// The data of a `remove` event.
#[derive(Serialize)]
struct Removed {
    id: String,
}

struct Watcher {
    node: Node,
    told: Entries,
    _seat: OwnedSemaphorePermit,
}

pub(super) fn operations() -> Vec<Operation> {
    let events = "snapshot with the table, add and update with a record, and remove with its id";
    vec![
        Operation::get("/v1/dnt/watch", watch)
            .summary("The node table and then its changes, as server-sent events")
            .reply_as(200, &["text/event-stream"], events)
            .refusal(503, "Too many watchers"),
    ]
}

async fn watch(
    State(node): State<Node>,
    Extension(Seats(seats)): Extension<Seats>,
) -> Result<impl IntoResponse, Refusal> {
    let _seat = seats.try_acquire_owned().map_err(|_| {
        let hint = format!("a node serves {MAX_WATCHERS}; watch another, or poll /v1/dnt/table");
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too many watchers", hint)
    })?;
    let status = node.table().await;
    let told = table::entries(&node, &status);
    let snapshot = event("snapshot", Table::of(&told));
    let changes =
        stream::unfold(Watcher { node, told, _seat }, Watcher::next).flat_map(stream::iter);
    let events = stream::iter([snapshot]).chain(changes);
    let events = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
    Ok(([("x-accel-buffering", "no")], events))
}

impl Watcher {
    async fn next(mut self) -> Option<(Vec<Event>, Self)> {
        self.node.status.changed().await.ok()?;
        // A worker follows the table only while someone reads it.
        self.node.command(Command::Polled);
        let now = table::entries(&self.node, &self.node.status());
        let gone = self.told.keys().filter(|id| !now.contains_key(id));
        let gone = gone.map(|id| event("remove", Removed { id: id.to_base58() }));
        let changed = now
            .iter()
            .filter_map(|(id, entry)| match self.told.get(id) {
                None => Some(event("add", entry.record())),
                Some(old) if entry.differs_from(old) => Some(event("update", entry.record())),
                Some(_) => None,
            });
        let events = gone.chain(changed).collect();
        self.told = now;
        Some((events, self))
    }
}

fn event(name: &str, data: impl Serialize) -> Event {
    Event::default().event(name).data(json!(data).to_string())
}
