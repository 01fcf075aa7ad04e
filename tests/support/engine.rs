//! A mock engine. It answers `/health` and `/v1/models` itself; every other request is a
//! [`Call`], which a script or the test's own thread answers as well or as badly as it likes.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::json;

use super::PATIENCE;
use super::wire::{Framing, Message, Wire};

/// How an engine accepts a WebSocket. Further fields and the blank line are to follow.
pub(crate) const SWITCHING: &str =
    "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n";

type Script = Arc<dyn Fn(Call) + Send + Sync>;

struct State {
    script: Script,
    healthy: bool,
    models: Option<Vec<String>>,
    pages: HashMap<String, Option<(u16, String)>>,
    calls: Vec<Message>,
    probes: Vec<Message>,
    body_limit: usize,
    stopped: bool,
}

pub(crate) struct Engine {
    pub(crate) port: u16,
    state: Arc<Mutex<State>>,
    held: Mutex<Option<mpsc::Receiver<Call>>>,
    listener: Option<(TcpListener, JoinHandle<()>)>,
}

impl Engine {
    /// Serves `model` on a free loopback port, and answers every call with 200 and `{"ok":true}`.
    pub(crate) fn new(model: &str) -> Self {
        Self::at(([127, 0, 0, 1], 0).into(), model)
    }

    pub(crate) fn at(addr: SocketAddr, model: &str) -> Self {
        let listener = TcpListener::bind(addr).unwrap();
        socket2::SockRef::from(&listener).listen(4096).unwrap();
        let state = Arc::new(Mutex::new(State {
            script: Arc::new(Call::ok),
            healthy: true,
            models: Some(vec![model.to_owned()]),
            pages: HashMap::new(),
            calls: Vec::new(),
            probes: Vec::new(),
            body_limit: usize::MAX,
            stopped: false,
        }));
        let acceptor = thread::spawn({
            let (listener, state) = (listener.try_clone().unwrap(), state.clone());
            move || {
                while let Ok((socket, _)) = listener.accept() {
                    let state = state.clone();
                    thread::spawn(move || serve(socket, &state));
                }
            }
        });
        Self {
            port: listener.local_addr().unwrap().port(),
            state,
            held: Mutex::default(),
            listener: Some((listener, acceptor)),
        }
    }

    /// Like [`Engine::new`], but calls wait for [`Engine::next_call`].
    pub(crate) fn holding(model: &str) -> Self {
        let engine = Self::new(model);
        engine.hold_calls();
        engine
    }

    /// Later calls are given to `script`, each on its connection's thread.
    pub(crate) fn script(&self, script: impl Fn(Call) + Send + Sync + 'static) {
        self.state().script = Arc::new(script);
    }

    /// Later calls wait for [`Engine::next_call`].
    pub(crate) fn hold_calls(&self) {
        let (sender, receiver) = mpsc::channel();
        *self.held.lock().unwrap() = Some(receiver);
        self.script(move |call| drop(sender.send(call)));
    }

    /// Later calls get the start of a stream that never ends.
    pub(crate) fn hold_streams(&self) {
        let open = Mutex::new(Vec::new());
        self.script(move |call| {
            call.begin_stream();
            call.event("begun");
            open.lock().unwrap().push(call);
        });
    }

    pub(crate) fn try_next_call(&self) -> Option<Call> {
        self.held.lock().unwrap().as_ref()?.try_recv().ok()
    }

    #[track_caller]
    pub(crate) fn next_call(&self) -> Call {
        let held = self.held.lock().unwrap();
        let calls = held.as_ref().expect("the engine holds its calls");
        calls.recv_timeout(PATIENCE).expect("a call arrives")
    }

    /// Every call so far.
    pub(crate) fn calls(&self) -> Vec<Message> {
        self.state().calls.clone()
    }

    pub(crate) fn call_count(&self) -> usize {
        self.state().calls.len()
    }

    #[track_caller]
    pub(crate) fn last_call(&self) -> Message {
        let last = self.state().calls.last().cloned();
        last.expect("the engine was called")
    }

    /// Every request so far for `path`, which is `/health`, `/v1/models` or a page.
    pub(crate) fn probes(&self, path: &str) -> Vec<Message> {
        let mut probes = self.state().probes.clone();
        probes.retain(|probe| probe.second_word() == path);
        probes
    }

    /// While unhealthy, `/health` gives 503.
    pub(crate) fn set_healthy(&self, healthy: bool) {
        self.state().healthy = healthy;
    }

    /// With `None`, `/v1/models` gives 503.
    pub(crate) fn set_models(&self, models: Option<&[&str]>) {
        self.state().models = models.map(|names| names.iter().map(|&name| name.into()).collect());
    }

    /// Answers `path` with this from now on, as a probe and not a call.
    pub(crate) fn set_page(&self, path: &str, status: u16, body: impl ToString) {
        let page = Some((status, body.to_string()));
        self.state().pages.insert(path.to_owned(), page);
    }

    /// Never answers `path` from now on.
    pub(crate) fn hang_on(&self, path: &str) {
        self.state().pages.insert(path.to_owned(), None);
    }

    /// Lists only `model`, with this context.
    pub(crate) fn set_context(&self, model: &str, tokens: u32) {
        let list = json!({"data": [{"id": model, "max_model_len": tokens}]});
        self.set_page("/v1/models", 200, list);
    }

    /// A longer body gets 413 and a closed connection before it is read.
    pub(crate) fn refuse_bodies_over(&self, len: usize) {
        self.state().body_limit = len;
    }

    /// From now on new connections are refused, and open ones are reset when they are next used.
    pub(crate) fn stop(&mut self) {
        self.state().stopped = true;
        if let Some((listener, acceptor)) = self.listener.take() {
            let _ = socket2::SockRef::from(&listener).shutdown(Shutdown::Both);
            let _ = acceptor.join();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop();
    }
}

fn serve(socket: TcpStream, shared: &Mutex<State>) -> io::Result<()> {
    let mut wire = Wire::new(socket)?;
    let mut reused = false;
    loop {
        let mut request = wire.read_head()?;
        wire.framing = request.framing().unwrap_or(Framing::Length(0));
        if matches!(wire.framing, Framing::Length(len) if len > shared.lock().unwrap().body_limit) {
            return wire.write(b"HTTP/1.1 413 Mock\r\nContent-Length: 9\r\n\r\ntoo large");
        }
        wire.read_body(&mut request.body)?;
        let (done, answered) = mpsc::channel();
        let call = Call {
            request,
            reused,
            wire,
            done,
        };
        dispatch(call, shared);
        let Ok(returned) = answered.recv() else {
            return Ok(());
        };
        (wire, reused) = (returned, true);
    }
}

fn dispatch(mut call: Call, shared: &Mutex<State>) {
    let mut state = shared.lock().unwrap();
    if state.stopped {
        return call.reset();
    }
    if let Some(page) = state.pages.get(call.second_word()).cloned() {
        state.probes.push(call.request.clone());
        drop(state);
        return match page {
            Some((status, body)) => call.reply(status, &body),
            None => _ = call.closes_within(PATIENCE),
        };
    }
    let probe = match (call.second_word(), &state.models) {
        ("/health", _) if state.healthy => Some((200, json!({"status": "ok"}))),
        ("/v1/models", Some(models)) => {
            let data: Vec<_> = models.iter().map(|id| json!({"id": id})).collect();
            Some((200, json!({"object": "list", "data": data})))
        }
        ("/slots", _) if call.header("x-otela-request-id").is_none() => {
            Some((404, json!({"error": "no such route"})))
        }
        ("/health" | "/v1/models", _) => Some((503, json!({"error": "loading"}))),
        _ => None,
    };
    if let Some((status, body)) = probe {
        state.probes.push(call.request.clone());
        return call.reply(status, &body.to_string());
    }
    state.calls.push(call.request.clone());
    let script = state.script.clone();
    drop(state);
    script(call);
}

/// A request that reached the engine. Keeping it stalls; dropping it closes the connection.
pub(crate) struct Call {
    request: Message,
    /// Whether the connection carried a request before this one.
    pub(crate) reused: bool,
    wire: Wire,
    done: mpsc::Sender<Wire>,
}

impl Call {
    pub(crate) fn ok(self) {
        self.reply(200, r#"{"ok":true}"#);
    }

    pub(crate) fn reply(self, status: u16, json: &str) {
        self.reply_raw(format!(
            "HTTP/1.1 {status} Mock\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{json}",
            json.len()
        ));
    }

    /// Sends the last bytes of a response, and keeps the connection for the next request.
    pub(crate) fn reply_raw(self, bytes: impl AsRef<[u8]>) {
        self.write(bytes);
        let _ = self.done.send(self.wire);
    }

    /// Sends the head of a chunked event stream.
    pub(crate) fn begin_stream(&self) {
        self.write(
            "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\
             Transfer-Encoding: chunked\r\n\r\n",
        );
    }

    /// Sends `data: ...` and a blank line. False if the connection is gone.
    pub(crate) fn event(&self, data: &str) -> bool {
        self.chunk(format!("data: {data}\n\n").as_bytes())
    }

    /// Sends a chat event with this content. False if the connection is gone.
    pub(crate) fn say(&self, text: &str) -> bool {
        self.event(&json!({"choices": [{"delta": {"content": text}}]}).to_string())
    }

    /// Answers with a whole stream of these events.
    pub(crate) fn stream(self, events: &[&str]) {
        self.begin_stream();
        events.iter().for_each(|data| _ = self.event(data));
        self.end_stream();
    }

    /// Answers with a whole chat stream whose content is `token`.
    pub(crate) fn stream_one_token(self) {
        self.stream(&[r#"{"choices":[{"delta":{"content":"token"}}]}"#, "[DONE]"]);
    }

    pub(crate) fn chunk(&self, bytes: &[u8]) -> bool {
        self.write([format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
    }

    pub(crate) fn end_stream(self) {
        self.reply_raw("0\r\n\r\n");
    }

    /// False if the connection is gone.
    pub(crate) fn write(&self, bytes: impl AsRef<[u8]>) -> bool {
        self.wire.write(bytes.as_ref()).is_ok()
    }

    /// Reads bytes outside HTTP, as after an upgrade.
    #[track_caller]
    pub(crate) fn read_exactly(&mut self, len: usize) -> Vec<u8> {
        self.wire.read_exactly(len).unwrap()
    }

    /// Closes with a TCP reset.
    pub(crate) fn reset(self) {
        self.wire.reset();
    }

    pub(crate) fn closes_within(&mut self, time: Duration) -> bool {
        self.wire.closes_within(time)
    }

    #[track_caller]
    pub(crate) fn expect_close(&mut self) {
        assert!(self.closes_within(PATIENCE), "the call was not cancelled");
    }
}

impl Deref for Call {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.request
    }
}
