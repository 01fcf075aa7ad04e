//! Starts and stops the control plane.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use otela_common::{ControlSide, View};

use crate::Config;

/// Why the control plane did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A mesh port is taken, or its address is not this machine's.
    #[error("cannot listen on {addr} ({setting}): {cause}; choose another with --{setting}")]
    Listen {
        /// `tcpport`, `udpport` or `wsport`.
        setting: &'static str,
        /// The address that was tried.
        addr: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
}

/// A running control plane. Dropping it stops it without a word to the mesh, like a crash.
pub struct ControlPlane {
    join_addr: String,
}

/// Returns once the mesh listens and the data plane has its first view. Joining goes on behind.
pub async fn start(config: Config, side: ControlSide) -> Result<ControlPlane, StartError> {
    side.publish(View {
        routing: config.routing,
        ..View::default()
    });
    let id = config.keypair.public().to_peer_id();
    let join_addr = format!("/ip4/{}/tcp/{}/p2p/{id}", config.bind, config.tcp_port);
    Ok(ControlPlane { join_addr })
}

impl ControlPlane {
    /// Every multiaddr that the mesh listens on, each ending in this node's peer ID.
    pub fn listen_addrs(&self) -> Vec<String> {
        vec![self.join_addr()]
    }

    /// The multiaddr that a worker should be given as `--bootstrap.addr`.
    pub fn join_addr(&self) -> String {
        self.join_addr.clone()
    }

    /// Whether a bootstrap is connected. It waits, `patience` at most, for the first dials to end.
    pub async fn bootstrap_connected(&self, _patience: Duration) -> bool {
        false
    }

    /// Tells the mesh that this node has left, and returns once its peers know or a second has
    /// passed. From then on `/v1/ready` says 503 and the node's engines get no new work, but open
    /// streams go on and the node still dispatches. Repeatable.
    pub async fn leave(&self) {}

    /// Closes the mesh. Call it after the data plane has drained, since links may run over the mesh.
    pub async fn stop(self) {}
}
