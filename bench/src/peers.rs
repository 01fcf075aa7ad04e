//! Finds the other routers and configures each as its own manual advises for streaming.

use std::env;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{Context, Result};
use crate::system::free_port;
use crate::tls::{CERT_FILE, KEY_FILE};
use crate::traffic::{Front, MODEL, Work};

const CERTIFICATE: &str = "backend.pem";

/// Another project's router.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Product {
    Nginx,
    Haproxy,
    /// A Python package, by its module's name.
    Router(&'static str),
}

impl Product {
    pub(crate) fn name(self) -> String {
        match self {
            Self::Nginx => "nginx".to_owned(),
            Self::Haproxy => "haproxy".to_owned(),
            Self::Router(module) => module.replace('_', "-"),
        }
    }
}

/// The folder that `install-peers.sh` fills, unless another is `given`.
fn folder(given: Option<&Path>) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME")
        .filter(|dir| !dir.is_empty())
        .map(PathBuf::from);
    let cache =
        cache.unwrap_or_else(|| env::home_dir().unwrap_or_else(|| "/".into()).join(".cache"));
    given.map_or_else(|| cache.join("otela/peers"), Path::to_owned)
}

pub(crate) struct Peer {
    pub(crate) product: Product,
    pub(crate) version: String,
    program: PathBuf,
}

impl Peer {
    /// Looks in the folder that `install-peers.sh` fills, then on the system.
    pub(crate) fn find(product: Product, given: Option<&Path>) -> Option<Self> {
        let folder = folder(given);
        let (name, ask_version) = match product {
            Product::Router(module) => {
                let script =
                    format!("import importlib.metadata as m; print(m.version('{module}'))");
                ("python3".to_owned(), vec!["-c".to_owned(), script])
            }
            _ => (product.name(), vec!["-v".to_owned()]),
        };
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = [folder.join("bin"), folder.join("venv/bin")]
            .into_iter()
            .chain(env::split_paths(&path));
        folders
            .chain(["/usr/sbin", "/usr/local/sbin"].map(PathBuf::from))
            .find_map(|folder| {
                let program = std::path::absolute(folder.join(&name)).ok()?;
                let answer = Command::new(&program)
                    .args(&ask_version)
                    .output()
                    .ok()
                    .filter(|run| run.status.success())?;
                let text = String::from_utf8([answer.stdout, answer.stderr].concat()).ok()?;
                let version = text
                    .split([' ', '/', '\n'])
                    .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))?;
                Some(Self {
                    product,
                    version: version.to_owned(),
                    program,
                })
            })
    }

    /// One single-threaded process that listens at `front`, with its files in `dir`.
    /// It speaks TLS to the `engines` if they have a `certificate`.
    pub(crate) fn command(
        &self,
        front: &Front,
        engines: &[SocketAddr],
        certificate: Option<&Path>,
        work: &Work,
        dir: &Path,
    ) -> Result<Command> {
        let (addr, is_tls) = (front.addr, certificate.is_some());
        if let Some(certificate) = certificate {
            fs::copy(certificate, dir.join(CERTIFICATE)).context("cannot copy a certificate")?;
        }
        let mut command = Command::new(&self.program);
        command.current_dir(dir);
        match self.product {
            Product::Nginx => {
                let http = nginx(front, engines, is_tls, work);
                return self.nginx(&http, 3 * pooled(engines, work), dir);
            }
            Product::Haproxy => {
                write(dir, "haproxy.cfg", &haproxy(addr, engines, is_tls, work))?;
                command.args(["-db", "-f", "haproxy.cfg"]);
            }
            Product::Router(module) => {
                command
                    .env("TOKIO_WORKER_THREADS", "1")
                    .env("NO_PROXY", "*")
                    .env("no_proxy", "*");
                command.args(["-m", &format!("{module}.launch_router")]);
                command.args(["--host", "127.0.0.1", "--port", &addr.port().to_string()]);
                command.args([
                    "--prometheus-host",
                    "127.0.0.1",
                    "--prometheus-port",
                    &free_port()?.port().to_string(),
                ]);
                command.args([
                    "--policy",
                    "round_robin",
                    "--log-level",
                    "error",
                    "--worker-startup-check-interval",
                    "1",
                ]);
                command
                    .arg("--worker-urls")
                    .args(engines.iter().map(|addr| format!("http://{addr}")));
            }
        }
        Ok(command)
    }

    /// One process of nginx, with `http` as the inside of that block.
    pub(crate) fn nginx(&self, http: &str, connections: usize, dir: &Path) -> Result<Command> {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind}; "))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr;
             events {{ worker_connections {connections}; }}
             http {{ access_log off; {temporary} {http} }}\n"
        );
        write(dir, "nginx.conf", &config)?;
        let mut command = Command::new(&self.program);
        command.current_dir(dir).arg("-p").arg(dir);
        command.args(["-e", "stderr", "-c", "nginx.conf"]);
        Ok(command)
    }
}

fn write(dir: &Path, name: &str, text: &str) -> Result<()> {
    fs::write(dir.join(name), text).context(format_args!("cannot write {name}"))
}

/// Every connection that nginx opens stays pooled, so a measurement holds no handshakes.
fn pooled(engines: &[SocketAddr], work: &Work) -> usize {
    work.connections + 64 * engines.len()
}

/// Room for a whole request, so that nothing spills to disk and a body can be searched.
fn buffer_bytes(work: &Work) -> usize {
    (2 * work.body_bytes).max(16 << 10)
}

fn nginx(front: &Front, engines: &[SocketAddr], is_tls: bool, work: &Work) -> String {
    let addr = front.addr;
    let protocol = match front.tls {
        None if front.is_http2 => " http2".to_owned(),
        None => String::new(),
        Some(_) => format!(
            " ssl; ssl_protocols TLSv1.3; ssl_certificate {CERT_FILE}; ssl_certificate_key {KEY_FILE}"
        ),
    };
    let servers: String = engines
        .iter()
        .map(|addr| format!("server {addr}; "))
        .collect();
    let pass = match is_tls {
        false => "proxy_pass http://workers;".to_owned(),
        true => format!(
            "proxy_pass https://workers; proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on;
             proxy_ssl_trusted_certificate {CERTIFICATE}; proxy_ssl_name localhost;"
        ),
    };
    format!(
        "keepalive_requests 1000000000; client_max_body_size 0; client_body_buffer_size {buffer};
         upstream workers {{ {servers} keepalive {pooled}; keepalive_requests 1000000000; }}
         server {{
           listen {addr} backlog=4096{protocol};
           location / {{ {pass} proxy_http_version 1.1; proxy_set_header Connection \"\"; proxy_buffering off; }}
         }}",
        pooled = pooled(engines, work),
        buffer = buffer_bytes(work),
    )
}

fn haproxy(addr: SocketAddr, engines: &[SocketAddr], is_tls: bool, work: &Work) -> String {
    let (route, tls) = match is_tls {
        false => ("default_backend workers".to_owned(), String::new()),
        true => (
            format!(
                "option http-buffer-request\n use_backend workers if {{ req.body,json_query('$.model') -m str {MODEL} }}"
            ),
            format!("ssl verify required ca-file {CERTIFICATE} verifyhost localhost alpn http/1.1"),
        ),
    };
    let servers: String = engines
        .iter()
        .map(|addr| format!(" server w{} {addr} {tls}\n", addr.port()))
        .collect();
    // Without http-no-delay it holds events back for about 200 ms.
    format!(
        "global\n nbthread 1\n maxconn {connections}\n tune.bufsize {buffer}\n\
         defaults\n mode http\n timeout connect 60s\n timeout client 120s\n timeout server 120s\n\
         \x20http-reuse always\n option http-no-delay\n\
         frontend clients\n bind {addr}\n {route}\n\
         backend workers\n{servers}",
        connections = work.connections + 1000,
        buffer = buffer_bytes(work),
    )
}
