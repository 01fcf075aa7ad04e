//! Real proxies, each as one foreground process that ends with the test.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use tempfile::TempDir;

use super::{Node, Process, free_port, wait_until};

pub(crate) struct Proxy {
    _process: Process,
    _dir: TempDir,
}

/// nginx with `server` as the inside of its one server block, which listens on `addr`.
pub(crate) fn nginx(addr: SocketAddr, server: &str) -> Proxy {
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
         http {{ access_log off; {temp_paths} server {{ {server} }} }}"
    );
    start("nginx", &["-e", "stderr", "-p", ".", "-c"], &config, addr)
}

/// nginx on a free port in front of `head`, with these further directives.
pub(crate) fn nginx_before(head: &Node, directives: &str) -> (Proxy, SocketAddr) {
    let (addr, head) = (([127, 0, 0, 1], free_port()).into(), head.addr);
    let server = format!("listen {addr}; location / {{ {directives}; proxy_pass http://{head}; }}");
    (nginx(addr, &server), addr)
}

/// HAProxy with `config`, which listens on `addr`.
pub(crate) fn haproxy(addr: SocketAddr, config: &str) -> Proxy {
    start("haproxy", &["-db", "-f"], config, addr)
}

fn start(program: &str, args: &[&str], config: &str, addr: SocketAddr) -> Proxy {
    let dir = TempDir::new().unwrap();
    std::fs::write(dir.path().join("proxy.conf"), config).unwrap();
    let mut command = Command::new(program);
    command.current_dir(&dir).args(args).arg("proxy.conf");
    let mut process = Process::spawn(program, &mut command);
    wait_until("the proxy listens", || {
        assert!(process.is_running(), "{program} ended");
        TcpStream::connect(addr).is_ok()
    });
    Proxy {
        _process: process,
        _dir: dir,
    }
}
