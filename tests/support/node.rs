//! Starting `otela` and looking at it from outside.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Connection, Home, Process, Request, Response, assert_has, wait_until};

/// What nodes are given, unless their setup is [`Setup::bare`].
pub(crate) const MESH_SECRET: &str = "the-mesh-secret-of-the-tests";
pub(crate) const ADMIN_TOKEN: &str = "the-admin-token-of-the-tests";

/// The binary under test, with `home` as its home and none of the caller's settings.
pub(crate) fn otela(home: &Path) -> Command {
    command_of(Path::new(env!("CARGO_BIN_EXE_otela")), home)
}

/// The same with the words of `line`, where `folder` is also the config folder.
pub(crate) fn otela_in(folder: &Path, line: &str) -> Command {
    let mut command = otela(folder);
    command.arg("--config-dir").arg(folder);
    command.args(line.split(' '));
    command
}

fn command_of(program: &Path, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("HOME", home).env_remove("XDG_CONFIG_HOME");
    // No test depends on this machine's authorities, and reading them is a tenth of a start.
    command.env("SSL_CERT_FILE", "/dev/null");
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"OF_") {
            command.env_remove(name);
        }
    }
    command
}

/// A node that is yet to start. By default it takes free ports on loopback and dials nobody.
///
/// `OTELA_TEST_SET=key=value` gives every node that setting, to run a suite in another variant.
#[derive(Clone)]
pub(crate) struct Setup {
    name: String,
    flags: Vec<(String, String)>,
    env: Vec<(String, String)>,
    config: String,
    program: PathBuf,
}

impl Setup {
    /// A member of the tests' mesh that lets anonymous callers ask an engine anything. `name` labels its log.
    pub(crate) fn new(name: &str) -> Self {
        Self::bare(name)
            .env("OF_MESH_SECRET", MESH_SECRET)
            .env("OF_SECURITY_ADMIN_TOKEN", ADMIN_TOKEN)
            .env("OF_IDENTITY_SECRET", "the-identity-secret-of-the-tests")
            .env("OF_SECURITY_ALLOW_ANONYMOUS", "true")
            .env("OF_SECURITY_ENGINE_ROUTES", "all")
    }

    /// A node with the defaults, but for its addresses.
    pub(crate) fn bare(name: &str) -> Self {
        let setup = Self {
            name: name.to_owned(),
            flags: Vec::new(),
            env: Vec::new(),
            config: String::new(),
            program: env!("CARGO_BIN_EXE_otela").into(),
        };
        let variant = std::env::var("OTELA_TEST_SET").ok();
        let setup = match variant.as_deref().and_then(|pair| pair.split_once('=')) {
            Some((key, value)) => setup.set(key, value),
            None => setup,
        };
        setup
            .flag("bind", "127.0.0.1")
            .flag("port", 0)
            .flag("tcpport", 0)
            .flag("udpport", 0)
    }

    pub(crate) fn head() -> Self {
        Self::new("head")
            .flag("role", "head")
            .flag("public-addr", "127.0.0.1")
    }

    /// Offers the engine on `port` as service `llm`.
    pub(crate) fn worker(port: u16) -> Self {
        Self::new("worker").offering(port)
    }

    pub(crate) fn offering(self, port: u16) -> Self {
        self.flag("service.name", "llm").flag("service.port", port)
    }

    pub(crate) fn joining(self, node: &Node) -> Self {
        self.flag("bootstrap.addr", &node.join_addr)
    }

    /// Gives `--name=value`, in place of any earlier one.
    pub(crate) fn flag(self, name: &str, value: impl ToString) -> Self {
        self.without_flag(name).repeated_flag(name, value)
    }

    pub(crate) fn without_flag(mut self, name: &str) -> Self {
        self.flags.retain(|(earlier, _)| earlier != name);
        self
    }

    pub(crate) fn repeated_flag(mut self, name: &str, value: impl ToString) -> Self {
        self.flags.push((name.to_owned(), value.to_string()));
        self
    }

    /// Gives `--set key=value`, in place of any earlier one for that key.
    pub(crate) fn set(mut self, key: &str, value: impl std::fmt::Display) -> Self {
        let prefix = format!("{key}=");
        self.flags
            .retain(|(name, pair)| name != "set" || !pair.starts_with(&prefix));
        self.repeated_flag("set", format!("{prefix}{value}"))
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self = self.without_env(name);
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    pub(crate) fn without_env(mut self, name: &str) -> Self {
        self.env.retain(|(earlier, _)| earlier != name);
        self
    }

    /// Takes back what [`Setup::new`] has added to the defaults.
    pub(crate) fn by_default(mut self) -> Self {
        let added = Self::new("").env;
        self.env.retain(|variable| !added.contains(variable));
        self
    }

    /// Runs another copy of the binary.
    pub(crate) fn program(mut self, path: &Path) -> Self {
        self.program = path.into();
        self
    }

    /// The text of its `cfg.yaml`.
    pub(crate) fn config(mut self, yaml: &str) -> Self {
        yaml.clone_into(&mut self.config);
        self
    }

    /// Starts the process without waiting for it to serve. `dir` is its home and config folder.
    pub(crate) fn spawn(&self, dir: &Path) -> Process {
        if !self.config.is_empty() {
            std::fs::write(dir.join("cfg.yaml"), &self.config).unwrap();
        }
        let flags = (self.flags.iter()).map(|(name, value)| format!("--{name}={value}"));
        let mut command = command_of(&self.program, dir);
        command.arg("start").arg("--config-dir").arg(dir);
        Process::spawn(&self.name, command.args(flags).envs(self.env.clone()))
    }

    /// Starts a node that must fail with these words.
    #[track_caller]
    pub(crate) fn fails(&self, words: &str) {
        assert_has(&self.spawn(TempDir::new().unwrap().path()).failure(), words);
    }

    /// Starts the node and waits until it serves.
    #[track_caller]
    pub(crate) fn start(&self) -> Node {
        self.start_in(TempDir::new().unwrap())
    }

    /// The same, in a config folder that already has files.
    #[track_caller]
    pub(crate) fn start_in(&self, dir: TempDir) -> Node {
        let mut process = self.spawn(dir.path());
        let id = first_word(&process.wait_for_log("Server started: id="));
        let addr = process.wait_for_addr("HTTP listening on ");
        let log = process.log();
        let join_line = log.split_once("Workers join with: otela start --bootstrap.addr ");
        let join_line = join_line.or(log.split_once("Mesh address: "));
        Node {
            id,
            addr,
            join_addr: first_word(join_line.unwrap_or_default().1),
            admin_token: self.admin_token(dir.path()),
            process,
            dir,
        }
    }

    /// One that was given is also put in `dir`, where commands look for it.
    fn admin_token(&self, dir: &Path) -> String {
        let flag = (self.flags.iter()).find_map(|(_, it)| it.strip_prefix("security.admin_token="));
        let variable = (self.env.iter()).find(|(name, _)| name == "OF_SECURITY_ADMIN_TOKEN");
        let file = dir.join("admin-token");
        let given = flag.or(variable.map(|(_, token)| token.as_str()));
        if let Some(token) = given.filter(|_| !file.exists()) {
            std::fs::write(&file, token).unwrap();
        }
        let stored = std::fs::read_to_string(file).unwrap_or_default();
        given.unwrap_or(stored.trim()).to_owned()
    }

    /// Starts a worker that joins `head`, and waits until `head` lists its service.
    #[track_caller]
    pub(crate) fn serve(self, head: &Node) -> Node {
        let worker = self.joining(head).start();
        head.wait_for_worker(&worker);
        worker
    }
}

/// A head that gives its workers requests in turn.
pub(crate) fn in_turn() -> Setup {
    Setup::head().flag("lb-policy", "round-robin")
}

fn first_word(text: &str) -> String {
    text.split_whitespace().take(1).collect()
}

/// A running node.
pub(crate) struct Node {
    pub(crate) id: String,
    /// Its HTTP address.
    pub(crate) addr: SocketAddr,
    /// The multiaddr in the line that it logs for workers.
    pub(crate) join_addr: String,
    pub(crate) admin_token: String,
    pub(crate) process: Process,
    /// Its home and config folder.
    pub(crate) dir: TempDir,
}

impl Node {
    /// A command that calls this node, with its config folder, as on its machine.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = otela(self.dir.path());
        command.arg("--config-dir").arg(self.dir.path());
        command
            .args(arguments)
            .arg(format!("--port={}", self.addr.port()));
        command
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.addr)
    }

    /// From a loopback address with this last byte, which makes it a client of its own.
    #[track_caller]
    pub(crate) fn connect_as(&self, client: u8) -> Connection {
        Connection::open_from([127, 0, 0, client], self.addr)
    }

    #[track_caller]
    pub(crate) fn connect(&self) -> Connection {
        Connection::open(self.addr)
    }

    /// Sends a request on a new connection, and leaves the response unread.
    #[track_caller]
    pub(crate) fn begin(&self, request: &Request) -> Connection {
        let connection = self.connect();
        connection.write(request.bytes());
        connection
    }

    #[track_caller]
    pub(crate) fn send(&self, request: &Request) -> Response {
        self.begin(request).response()
    }

    #[track_caller]
    pub(crate) fn get(&self, target: &str) -> Response {
        self.send(&Request::get(target))
    }

    /// Sends a request with the admin token.
    #[track_caller]
    pub(crate) fn send_as_admin(&self, request: &Request) -> Response {
        self.send(&request.clone().bearer(&self.admin_token))
    }

    /// `route` is a method and a path. Null sends no body.
    #[track_caller]
    pub(crate) fn try_admin(&self, route: &str, body: Value) -> Response {
        let (method, target) = route.split_once(' ').unwrap();
        let text = (!body.is_null()).then(|| body.to_string());
        self.send_as_admin(&Request::new(method, target).body(text.unwrap_or_default()))
    }

    #[track_caller]
    pub(crate) fn admin(&self, route: &str, body: Value) -> Value {
        self.try_admin(route, body).expect(200).json()
    }

    /// A GET that must succeed, with the admin token.
    #[track_caller]
    pub(crate) fn read(&self, target: &str) -> Response {
        self.send_as_admin(&Request::get(target)).expect(200)
    }

    #[track_caller]
    pub(crate) fn chat(&self, model: &str) -> Response {
        self.send(&Request::chat(model))
    }

    /// The sorted names in `/v1/models`.
    #[track_caller]
    pub(crate) fn models(&self) -> Vec<String> {
        let list = self.read("/v1/models").json();
        let mut names: Vec<_> = (list["data"].as_array().unwrap().iter())
            .map(|model| model["id"].as_str().unwrap().to_owned())
            .collect();
        names.sort();
        names
    }

    /// This node's record of `peer`, or null.
    #[track_caller]
    pub(crate) fn record(&self, peer: &Node) -> Value {
        self.read("/v1/dnt/table").json()[format!("/{}", peer.id)].take()
    }

    /// How this node is connected to `peer`, or null if it does not know of it.
    #[track_caller]
    pub(crate) fn status_of(&self, peer: &str) -> Value {
        let status = self.read("/v1/dnt/peers_status").json();
        let mut rows = status["peers"].as_array().unwrap().iter();
        rows.find(|row| row["id"] == peer).cloned().into()
    }

    /// Whether this node lists `worker` as connected and offering a service.
    #[track_caller]
    pub(crate) fn lists(&self, worker: &Node) -> bool {
        let record = self.record(worker);
        record["connected"] == true && !record["service"][0].is_null()
    }

    #[track_caller]
    pub(crate) fn wait_for_worker(&self, worker: &Node) {
        wait_until("the worker is listed", || self.lists(worker));
    }

    #[track_caller]
    pub(crate) fn wait_until_ready(&self) {
        self.wait_for_status(&Request::get("/v1/ready"), 200);
    }

    /// Repeats `request` until it gets `status`.
    #[track_caller]
    pub(crate) fn wait_for_status(&self, request: &Request, status: u16) {
        let what = format!("the status is {status}");
        wait_until(&what, || self.send(request).status == status);
    }

    #[track_caller]
    pub(crate) fn patch_routing(&self, changes: impl ToString) -> Response {
        self.send_as_admin(&Request::new("PATCH", "/v1/admin/routing").body(changes.to_string()))
    }

    /// Has this node drain `worker`, and returns its report.
    #[track_caller]
    pub(crate) fn drain(&self, worker: &Node) -> Value {
        let route = format!("POST /v1/admin/peers/{}/drain", worker.id);
        self.admin(&route, Value::Null)
    }

    #[track_caller]
    pub(crate) fn undrain(&self, worker: &Node) {
        let route = format!("POST /v1/admin/peers/{}/undrain", worker.id);
        self.admin(&route, Value::Null);
    }

    /// A secret in its config folder.
    pub(crate) fn secret(&self, name: &str) -> String {
        self.dir.read(name).trim().to_owned()
    }

    /// The sum of the series of `name` that carry all of `labels`.
    #[track_caller]
    pub(crate) fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = self.read("/metrics").text();
        page.lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name))
            .filter(|line| {
                (labels.iter()).all(|(key, value)| line.contains(&format!("{key}=\"{value}\"")))
            })
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    #[track_caller]
    pub(crate) fn wait_for_metric(&self, name: &str, labels: &[(&str, &str)], count: usize) {
        let what = format!("{name} {labels:?} is {count}");
        wait_until(&what, || self.metric(name, labels) == count as f64);
    }

    pub(crate) fn ejections(&self) -> f64 {
        self.metric("otela_routing_ejections_total", &[])
    }

    pub(crate) fn events(&self, event: &str) -> usize {
        self.metric("otela_routing_events_total", &[("event", event)]) as usize
    }

    /// Waits until `count` requests wait for this node's first model.
    #[track_caller]
    pub(crate) fn wait_for_queued(&self, count: usize) {
        wait_until(&format!("{count} requests are queued"), || {
            self.read("/v1/demand").json()["models"][0]["queued"] == count
        });
    }

    /// Waits until this node has `count` routed requests open.
    #[track_caller]
    pub(crate) fn wait_for_in_flight(&self, count: usize) {
        self.wait_for_metric("otela_routing_in_flight", &[], count);
    }

    /// Waits until this node has counted `count` routed requests as ending with `status`.
    #[track_caller]
    pub(crate) fn wait_for_counted(&self, status: u16, count: usize) {
        let status = status.to_string();
        self.wait_for_metric(
            "otela_routing_requests_total",
            &[("status", &status)],
            count,
        );
    }
}
