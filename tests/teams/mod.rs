//! Keys, teams, usage and aliases: on one head with either database, and on two that share PostgreSQL.

/// Runs each of these functions, which take a [`Database`], as one test for each kind.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn on_sqlite() {
                super::$test(&mut crate::teams::Database::Sqlite);
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn on_postgres() {
                super::$test(&mut crate::teams::Database::Postgres(crate::support::Postgres::start()));
            }
        }
    )*};
}

mod aliases;
mod commands;
mod isolation;
mod keys;
mod limits;
mod metering;
mod outages;
mod routing;
mod search;
mod site;
mod storage;
mod usage;

use serde_json::{Value, json};

use crate::mesh::hidden;
use crate::support::{
    Call, Node, Postgres, Request, Setup, Worker, sql, status, wait_for, wait_until,
};

pub(crate) enum Database {
    Sqlite,
    Postgres(Postgres),
}

impl Database {
    pub(crate) fn head(&self) -> Setup {
        match self {
            Self::Sqlite => Setup::head(),
            Self::Postgres(server) => server.serving(Setup::head()),
        }
        .set("shutdown.grace", "0s")
    }

    /// Kills it, and starts it again in its folder.
    pub(crate) fn restart(&self, mut head: Node) -> Node {
        head.process.kill();
        self.head().start_in(head.dir)
    }

    #[track_caller]
    pub(crate) fn sql(&self, head: &Node, statements: &str) -> Vec<i64> {
        match self {
            Self::Sqlite => sql(
                &format!("sqlite://{}/store.db", head.dir.path().display()),
                statements,
            ),
            Self::Postgres(server) => server.sql(statements),
        }
    }
}

pub(crate) struct Key {
    pub(crate) id: String,
    pub(crate) secret: String,
}

impl Key {
    /// From the reply that has made or rotated it.
    pub(crate) fn of(reply: &Value) -> Self {
        let text = |field: &str| reply[field].as_str().unwrap().to_owned();
        Self {
            id: text("id"),
            secret: text("key"),
        }
    }
}

impl Node {
    #[track_caller]
    pub(crate) fn new_key(&self, terms: Value) -> Key {
        Key::of(&self.admin("POST /v1/admin/keys", terms))
    }

    /// Whether it lets that key in. It needs no worker, and uses no tokens.
    #[track_caller]
    pub(crate) fn takes(&self, secret: &str) -> bool {
        assert_eq!(status(self, Request::get("/v1/models"), "no-key"), 401);
        status(self, Request::get("/v1/models"), secret) != 401
    }

    /// What it tells that key of its own usage and limits.
    #[track_caller]
    pub(crate) fn own_usage(&self, key: &Key) -> Value {
        let request = Request::get("/v1/usage").bearer(&key.secret);
        self.send(&request).expect(200).json()
    }

    /// Runs statements on its copy of a shared store.
    #[track_caller]
    pub(crate) fn copy_sql(&self, statements: &str) -> Vec<i64> {
        let file = self.dir.path().join("store-copy.db");
        sql(&format!("sqlite://{}", file.display()), statements)
    }

    /// The rows. More parameters may follow those of `group_by`.
    #[track_caller]
    pub(crate) fn usage(&self, group_by: &str) -> Vec<Value> {
        let mut report = self
            .read(&format!("/v1/admin/usage?group_by={group_by}"))
            .json();
        serde_json::from_value(report["rows"].take()).unwrap()
    }

    /// The row of the key with this name, once it has at least so many requests.
    #[track_caller]
    pub(crate) fn wait_for_usage(&self, name: &str, requests: u64) -> Value {
        wait_for(&format!("{name} has {requests} requests"), || {
            let has_them =
                |row: &Value| row["key"] == name && row["requests"].as_u64() >= Some(requests);
            self.usage("key").into_iter().find(has_them)
        })
    }
}

/// Answers a chat that has used 100 tokens: 30 of its prompt, of which 10 were cached, and 70 more.
pub(crate) fn answer(call: Call) {
    let usage = json!({"prompt_tokens": 30, "completion_tokens": 70, "total_tokens": 100, "prompt_tokens_details": {"cached_tokens": 10}});
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"});
    call.reply(
        200,
        &json!({"object": "chat.completion", "choices": [choice], "usage": usage}).to_string(),
    );
}

/// Checks that a row of usage is that of so many such answers.
#[track_caller]
pub(crate) fn assert_answers(row: &Value, count: u64) {
    let names = [
        "requests",
        "estimated_requests",
        "prompt_tokens",
        "cached_tokens",
        "completion_tokens",
    ];
    assert_eq!(
        names.map(|name| row[name].as_u64()),
        [1, 0, 30, 10, 70].map(|each| Some(each * count)),
        "{row}"
    );
}

/// Two heads that share PostgreSQL, and a worker for the model `m` that they reach only through a relay.
pub(crate) struct Site {
    pub(crate) heads: [Node; 2],
    pub(crate) worker: Worker,
    pub(crate) relay: Node,
    pub(crate) database: Postgres,
}

impl Site {
    /// Its engine gives [`answer`] to every call.
    pub(crate) fn start() -> Self {
        let database = Postgres::start();
        let first = hidden::start(database.serving(Setup::head()));
        let second = hidden::start(database.serving(Setup::head()).joining(&first));
        let relay = hidden::start(
            hidden::relay_of(&first).repeated_flag("bootstrap.addr", &second.join_addr),
        );
        let worker = hidden::worker("m", &[&relay], |setup| setup.flag("labels", "site=north"));
        worker.engine.script(answer);
        let heads = [first, second];
        heads.iter().for_each(|head| head.wait_for_worker(&worker));
        Self {
            heads,
            worker,
            relay,
            database,
        }
    }

    /// Kills a head, and starts it again in its folder. The relay cannot know its new port, so it dials the relay.
    pub(crate) fn restart(&mut self, index: usize) {
        let head = &mut self.heads[index];
        head.process.kill();
        let dir = std::mem::replace(&mut head.dir, tempfile::TempDir::new().unwrap());
        let setup = self.database.serving(Setup::head()).joining(&self.relay);
        self.heads[index] = hidden::start_in(setup, dir);
        self.heads[index].wait_for_worker(&self.worker);
    }

    #[track_caller]
    pub(crate) fn wait_for_key(&self, key: &Key) {
        for head in &self.heads {
            wait_until("the head has the key", || {
                status(head, Request::get("/v1/usage"), &key.secret) != 401
            });
        }
    }
}
