//! What is measured: the ways to a distant engine, the works that go over each, and the project's limits.

use clap::ValueEnum;
use serde::Serialize;

use crate::net::Port::{self, Tcp, Udp};
use crate::traffic::Work;

pub(super) const HTTP_PORT: u16 = 8092;
pub(super) const TCP_PORT: u16 = 43905;
pub(super) const UDP_PORT: u16 = 59820;
pub(super) const WSS_PORT: u16 = 443;

/// How requests reach the engine. A firewall decides it, and no setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Way {
    /// nginx with a plain, kept-alive upstream, which the others are divided by
    Nginx,
    /// The head dials the worker
    Direct,
    /// The worker takes no connection, and dials the head
    DialledBack,
    /// The worker reaches only the head's mesh port, over TCP
    MeshTcp,
    /// The same over QUIC
    MeshQuic,
    /// The worker reaches only nginx on port 443, in front of the head's WebSocket port
    MeshWss,
    /// The worker reaches only a relay beside it, which reaches the head over TCP
    Relayed,
    /// The same, where the relay reaches the head over QUIC
    RelayedQuic,
}

impl Way {
    /// The ports of the head's host that the far side may dial. `None` lets everything through, both ways.
    pub(super) fn open_ports(self) -> Option<&'static [Port]> {
        match self {
            Self::Nginx | Self::Direct => None,
            Self::DialledBack => Some(&[Tcp(TCP_PORT), Tcp(HTTP_PORT)]),
            Self::MeshTcp | Self::Relayed => Some(&[Tcp(TCP_PORT)]),
            Self::MeshQuic | Self::RelayedQuic => Some(&[Udp(UDP_PORT)]),
            Self::MeshWss => Some(&[Tcp(WSS_PORT)]),
        }
    }

    pub(super) fn has_direct_link(self) -> bool {
        matches!(self, Self::Direct | Self::DialledBack)
    }

    pub(super) fn is_relayed(self) -> bool {
        matches!(self, Self::Relayed | Self::RelayedQuic)
    }

    /// What the head's API calls its mesh connection to the worker, where the firewall decides it.
    pub(super) fn mesh_path(self) -> Option<&'static str> {
        match self {
            Self::Nginx | Self::Direct => None,
            Self::DialledBack | Self::MeshTcp => Some("tcp"),
            Self::MeshQuic => Some("quic"),
            Self::MeshWss => Some("websocket"),
            Self::Relayed | Self::RelayedQuic => Some("relay"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Trial {
    /// The first request to a worker that has been idle
    FirstRequest,
    /// A 1 KiB request
    Request,
    /// A 400 KiB prompt
    Prompt,
    /// A 400 KiB reply
    Reply,
    /// A 10 MB upload
    Upload,
    /// A 10 MB reply
    Download,
    /// The p99 age of an event under loss, with 50 streams of 40 events a second
    EventsLoss,
    /// The p99 age of those events while 10 MB uploads go to the same worker
    EventsUpload,
}

impl Trial {
    pub(super) fn work(self) -> Work {
        const LARGE: usize = 10_000_000;
        let (body_bytes, reply_bytes) = match self {
            Self::FirstRequest | Self::Request => (1 << 10, 0),
            Self::Prompt => (400 << 10, 0),
            Self::Reply => (1 << 10, 400 << 10),
            Self::Upload => (LARGE, 0),
            Self::Download => (1 << 10, LARGE),
            Self::EventsLoss | Self::EventsUpload => return Work::streams(50, 40),
        };
        Work {
            body_bytes,
            reply_bytes,
            ..Work::requests(1, 1)
        }
    }

    /// The most that it may take over `way`, as a multiple of what it takes through nginx.
    pub(super) fn limit(self, way: Way) -> Option<f64> {
        match self {
            _ if way == Way::Nginx => None,
            Self::FirstRequest => Some(1.2),
            Self::Prompt | Self::Reply if way.has_direct_link() => Some(1.3),
            Self::Prompt | Self::Reply if way.is_relayed() => Some(1.5),
            Self::Upload if !way.has_direct_link() => Some(2.0),
            Self::EventsLoss if way.has_direct_link() || way.is_relayed() => Some(2.5),
            Self::EventsUpload => Some(1.5),
            _ => None,
        }
    }
}
