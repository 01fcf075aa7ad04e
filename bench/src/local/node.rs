//! The command that starts a node apart from the user's own, in a closed mesh.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use super::Process;
use super::secrets::{ADMIN_TOKEN, MESH_SECRET};
use crate::error::Result;

/// The setting of a head on loopback whose clients show no key.
pub(crate) const WITHOUT_KEYS: &str = "security.allow_anonymous=true";

/// Each node picks its own.
pub(crate) const FREE_PORTS: [u16; 3] = [0; 3];

/// `otela start` with these ports for HTTP, and for the mesh over TCP and QUIC. Each of `settings` is `KEY=VALUE`.
pub(crate) fn node_command(
    otela: &Path,
    config_dir: &Path,
    bind: Ipv4Addr,
    [port, tcp_port, udp_port]: [u16; 3],
    settings: &[String],
) -> Command {
    let mut command = Command::new(otela);
    let place =
        format!("start --bind={bind} --port={port} --tcpport={tcp_port} --udpport={udp_port}");
    command.args(place.split(' '));
    command.args(settings.iter().map(|setting| format!("--set={setting}")));
    command.arg("--config-dir").arg(config_dir);
    // The user's own settings could join these nodes to a real mesh, or hide the lines that are read here.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"OF_") || name == "RUST_LOG" {
            command.env_remove(name);
        }
    }
    // Every account can read a command's arguments.
    command.env("OF_MESH_SECRET", &*MESH_SECRET);
    command.env("OF_SECURITY_ADMIN_TOKEN", &*ADMIN_TOKEN);
    command
}

/// The settings of a worker beside this engine.
pub(crate) fn serving(engine: SocketAddr) -> Vec<String> {
    vec![
        "service.name=llm".to_owned(),
        format!("service.host={}", engine.ip()),
        format!("service.port={}", engine.port()),
    ]
}

/// Waits until a node has started.
pub(crate) async fn peer_id(node: &mut Process) -> Result<String> {
    node.logged("Server started: id=").await
}

/// Where a head takes requests, and where workers join it.
pub(crate) async fn head_addrs(head: &mut Process) -> Result<(SocketAddr, String)> {
    let http = head.logged("HTTP listening on").await?;
    Ok((http, head.logged("otela start --bootstrap.addr").await?))
}

/// The version and commit of an otela binary.
pub(crate) fn version(otela: &Path) -> Result<String> {
    let text = crate::system::output(Command::new(otela).arg("version"))?;
    let words = text
        .split_whitespace()
        .skip_while(|word| !word.contains(|c: char| c.is_ascii_digit()));
    Ok(words.collect::<Vec<_>>().join(" "))
}
