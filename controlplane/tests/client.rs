//! Requests with a chosen origin.

use std::net::IpAddr;

use axum::http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use otela_common::{Call, Origin};
use serde_json::Value;

use crate::harness::{Node, PATIENCE, socket_pair};

/// A caller of the API.
pub(crate) struct Client<'a> {
    node: &'a Node,
    origin: Origin,
    headers: Vec<(&'static str, &'static str)>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) text: String,
}

pub(crate) struct Events {
    body: Incoming,
    pending: String,
}

impl Node {
    /// The admin, on the node's machine.
    pub(crate) fn api(&self) -> Client<'_> {
        self.api_from("127.0.0.1")
            .header("Authorization", "Bearer sesame")
    }

    pub(crate) fn api_from(&self, ip: &str) -> Client<'_> {
        self.api_as(Origin::Http((ip.parse::<IpAddr>().unwrap(), 1).into()))
    }

    pub(crate) fn api_as(&self, origin: Origin) -> Client<'_> {
        Client {
            node: self,
            origin,
            headers: Vec::new(),
        }
    }
}

impl Client<'_> {
    pub(crate) fn header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.push((name, value));
        self
    }

    /// `route` is a method, a space and a path.
    pub(crate) async fn open(&self, route: &str, body: String) -> Response<Incoming> {
        let (ours, theirs) = socket_pair();
        assert!(self.node.data.call(Call::Api(self.origin, theirs)));
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(ours));
        let (mut sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        let (method, path) = route.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(path);
        for (name, value) in &self.headers {
            request = request.header(*name, *value);
        }
        let reply = sender.send_request(request.body(body).unwrap());
        reply.await.unwrap()
    }

    pub(crate) async fn send(&self, route: &str, body: impl ToString) -> Reply {
        let (head, body) = self.open(route, body.to_string()).await.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        Reply {
            status: head.status.as_u16(),
            text: String::from_utf8(body.into()).unwrap(),
        }
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        self.send(&format!("GET {path}"), "").await.ok()
    }

    pub(crate) async fn watch(&self) -> Events {
        let reply = self.open("GET /v1/dnt/watch", String::new()).await;
        assert_eq!(reply.headers()["content-type"], "text/event-stream");
        assert_eq!(reply.headers()["x-accel-buffering"], "no");
        Events {
            body: reply.into_body(),
            pending: String::new(),
        }
    }
}

impl Reply {
    /// The body of a success, or null if it is empty.
    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        match self.text.as_str() {
            "" => Value::Null,
            text => serde_json::from_str(text).unwrap(),
        }
    }

    /// The `error` of a refusal, which must come with a hint.
    #[track_caller]
    pub(crate) fn refusal(self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", self.text);
        let body: Value = serde_json::from_str(&self.text).unwrap();
        assert_ne!(body["hint"].as_str().unwrap(), "");
        body["error"].as_str().unwrap().to_owned()
    }
}

impl Events {
    /// The name and the data of the next event.
    pub(crate) async fn next(&mut self) -> (String, Value) {
        let read = async {
            loop {
                let Some(end) = self.pending.find("\n\n") else {
                    let frame = self.body.frame().await.unwrap().unwrap();
                    self.pending += str::from_utf8(frame.data_ref().unwrap()).unwrap();
                    continue;
                };
                let event: String = self.pending.drain(..end + 2).collect();
                if let Some(event) = event.strip_prefix("event: ") {
                    let (name, data) = event.split_once("\ndata: ").unwrap();
                    return (name.to_owned(), serde_json::from_str(data).unwrap());
                }
            }
        };
        let event = tokio::time::timeout(PATIENCE, read).await;
        event.expect("an event comes")
    }
}
