//! A worker together with its mock engine, the usual subject of a test.

use std::ops::Deref;

use super::{Call, Connection, Engine, Node, Request, Setup, wait_for};

pub(crate) struct Worker {
    pub(crate) node: Node,
    pub(crate) engine: Engine,
}

impl Deref for Worker {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Node {
    /// What a path may begin with on a head to reach this node's engine: as any worker's, and by both routes to a peer.
    pub(crate) fn prefixes(&self) -> [String; 3] {
        [
            "/v1/service/llm".to_owned(),
            format!("/v1/p2p-service/{}/llm", self.id),
            format!("/v1/p2p/{}/v1/_service/llm", self.id),
        ]
    }

    /// Starts a worker for `model` and waits until this node lists it.
    #[track_caller]
    pub(crate) fn add_worker(&self, model: &str) -> Worker {
        self.add_worker_with(model, |setup| setup)
    }

    #[track_caller]
    pub(crate) fn add_worker_with(&self, model: &str, edit: impl Fn(Setup) -> Setup) -> Worker {
        let engine = Engine::new(model);
        let node = edit(Setup::worker(engine.port)).serve(self);
        Worker { node, engine }
    }

    /// Starts a worker for the model `m` that takes so many requests, and whose engine holds its calls.
    #[track_caller]
    pub(crate) fn add_limited_worker(&self, slots: u32) -> Worker {
        let worker = self.add_worker_with("m", |it| it.flag("service.max_concurrency", slots));
        worker.engine.hold_calls();
        worker
    }

    /// Starts a head that joins this node, and waits until it lists `workers`.
    #[track_caller]
    pub(crate) fn add_head<'a>(
        &self,
        setup: Setup,
        workers: impl IntoIterator<Item = &'a Worker>,
    ) -> Node {
        let head = setup.joining(self).start();
        workers.into_iter().for_each(|it| head.wait_for_worker(it));
        head
    }
}

impl Setup {
    /// Starts this head and `N` workers for the model `m`.
    #[track_caller]
    pub(crate) fn with_workers<const N: usize>(&self) -> (Node, [Worker; N]) {
        let head = self.start();
        let workers = std::array::from_fn(|_| head.add_worker("m"));
        (head, workers)
    }

    /// Starts this head, and a worker for the model `m` that takes links from anyone.
    #[track_caller]
    pub(crate) fn with_open_worker(&self) -> (Node, Worker) {
        let head = self.start();
        let worker = head.add_worker_with("m", |setup| setup.set("mesh.open", true));
        (head, worker)
    }

    /// Like [`Setup::with_workers`], with engines that hold their calls.
    #[track_caller]
    pub(crate) fn with_holding_workers<const N: usize>(&self) -> (Node, [Worker; N]) {
        let (head, workers) = self.with_workers();
        workers.iter().for_each(|worker| worker.engine.hold_calls());
        (head, workers)
    }
}

/// How many calls the engines of `workers` have had together.
pub(crate) fn calls(workers: &[Worker]) -> usize {
    workers.iter().map(|it| it.engine.call_count()).sum()
}

pub(crate) fn script_all(
    workers: &[Worker],
    script: impl Fn(Call) + Clone + Send + Sync + 'static,
) {
    for worker in workers {
        worker.engine.script(script.clone());
    }
}

/// The next held call on any of `workers`, with that worker's index.
#[track_caller]
pub(crate) fn next_call(workers: &[Worker]) -> (usize, Call) {
    wait_for("a call arrives", || {
        (workers.iter().enumerate())
            .find_map(|(index, worker)| Some((index, worker.engine.try_next_call()?)))
    })
}

/// Both ends of an event stream that has begun.
pub(crate) struct Stream {
    pub(crate) client: Connection,
    pub(crate) call: Call,
    sent: String,
}

impl Stream {
    /// Asks for the model `m`, whose `engine` holds its calls, and passes one event.
    #[track_caller]
    pub(crate) fn open(client: Connection, engine: &Engine) -> Self {
        client.write(Request::chat("m").bytes());
        Self::begin(client, engine.next_call())
    }

    #[track_caller]
    pub(crate) fn begin(client: Connection, call: Call) -> Self {
        call.begin_stream();
        let mut stream = Self {
            client,
            call,
            sent: String::new(),
        };
        stream.pass_event();
        stream
    }

    /// Sends one more event, and waits until the client has it.
    #[track_caller]
    pub(crate) fn pass_event(&mut self) {
        let event = format!("data: {{\"offset\":{}}}\n\n", self.sent.len());
        assert!(self.call.chunk(event.as_bytes()), "the stream was closed");
        self.client.wait_for_text(&event);
        self.sent += &event;
    }

    /// Ends the stream, and checks that the client got exactly what was sent.
    #[track_caller]
    pub(crate) fn finish(mut self) -> Connection {
        self.pass_event();
        self.call.end_stream();
        assert_eq!(self.client.response().expect(200).text(), self.sent);
        self.client
    }
}
