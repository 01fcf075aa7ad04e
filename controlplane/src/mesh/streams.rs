//! Opens and accepts our streams on a chosen connection.
//!
//! libp2p's own protocols address a peer ID and pick any of its connections. That is wrong when two
//! processes share a key, as a draining head and its replacement do.

use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::task::{Context, Poll};

use libp2p::core::Endpoint;
use libp2p::core::transport::PortUse;
use libp2p::core::upgrade::{ReadyUpgrade, SelectUpgrade};
use libp2p::futures::future::Either::{Left, Right};
use libp2p::swarm::handler::ConnectionEvent;
use libp2p::swarm::{
    ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId, FromSwarm,
    NetworkBehaviour, NotifyHandler, SubstreamProtocol, ToSwarm,
};
use libp2p::{Multiaddr, PeerId, Stream, StreamProtocol};
use tokio::sync::oneshot;

use super::explain;
use crate::query::Asker;

/// Agrees on a name, and yields the bare stream.
type Named = ReadyUpgrade<StreamProtocol>;
type Accepted = SelectUpgrade<Named, SelectUpgrade<Named, Named>>;

const SESSION: Named = Named::new(StreamProtocol::new("/otela/mesh/1"));
const LINK: Named = Named::new(StreamProtocol::new("/otela/link/1"));
const QUERY: Named = Named::new(StreamProtocol::new("/otela/query/1"));

/// A stream to open.
#[derive(Debug)]
pub(super) enum Open {
    Session,
    /// With the data plane's socket, which closes if the stream cannot be opened.
    Link(UnixStream),
    Query(oneshot::Sender<Asker>),
}

#[derive(Debug)]
pub(super) enum Opened {
    Session {
        stream: Stream,
        by_us: bool,
    },
    /// With the data plane's socket if we opened it.
    Link(Stream, Option<UnixStream>),
    /// With whoever waits for it, if we opened it.
    Query(Stream, Option<oneshot::Sender<Asker>>),
    NoSession(String),
}

/// The swarm polls this after each call from the driver, so it needs no waker.
#[derive(Default)]
pub(super) struct Streams {
    actions: VecDeque<ToSwarm<(ConnectionId, Opened), Open>>,
}

impl Streams {
    pub(super) fn open(&mut self, peer_id: PeerId, connection: ConnectionId, event: Open) {
        self.actions.push_back(ToSwarm::NotifyHandler {
            peer_id,
            handler: NotifyHandler::One(connection),
            event,
        });
    }

    /// Offers an address of ours for hole punching.
    pub(super) fn suggest_addr(&mut self, addr: Multiaddr) {
        let candidate = ToSwarm::NewExternalAddrCandidate(addr);
        self.actions.push_back(candidate);
    }
}

impl NetworkBehaviour for Streams {
    type ConnectionHandler = Handler;
    type ToSwarm = (ConnectionId, Opened);

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::default())
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        role: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        // In a hole punch both ends dial, and one of them plays the listener.
        let session = role.is_dialer().then_some(Open::Session);
        Ok(Handler {
            to_open: session.into_iter().collect(),
            opened: VecDeque::new(),
        })
    }

    fn on_swarm_event(&mut self, _: FromSwarm<'_>) {}

    fn on_connection_handler_event(&mut self, _: PeerId, connection: ConnectionId, event: Opened) {
        let event = ToSwarm::GenerateEvent((connection, event));
        self.actions.push_back(event);
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Self::ToSwarm, Open>> {
        self.actions.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}

#[derive(Default)]
pub(super) struct Handler {
    to_open: VecDeque<Open>,
    opened: VecDeque<Opened>,
}

impl ConnectionHandler for Handler {
    type FromBehaviour = Open;
    type ToBehaviour = Opened;
    type InboundProtocol = Accepted;
    type OutboundProtocol = Named;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = Open;

    fn listen_protocol(&self) -> SubstreamProtocol<Accepted> {
        let accepted = SelectUpgrade::new(SESSION, SelectUpgrade::new(LINK, QUERY));
        SubstreamProtocol::new(accepted, ())
    }

    /// The driver closes connections itself.
    fn connection_keep_alive(&self) -> bool {
        true
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ConnectionHandlerEvent<Named, Open, Opened>> {
        if let Some(opened) = self.opened.pop_front() {
            return Poll::Ready(ConnectionHandlerEvent::NotifyBehaviour(opened));
        }
        let Some(open) = self.to_open.pop_front() else {
            return Poll::Pending;
        };
        let name = match open {
            Open::Session => SESSION,
            Open::Link(_) => LINK,
            Open::Query(_) => QUERY,
        };
        let protocol = SubstreamProtocol::new(name, open);
        Poll::Ready(ConnectionHandlerEvent::OutboundSubstreamRequest { protocol })
    }

    fn on_behaviour_event(&mut self, open: Open) {
        self.to_open.push_back(open);
    }

    fn on_connection_event(&mut self, event: ConnectionEvent<'_, Accepted, Named, (), Open>) {
        let session = |stream, by_us| Opened::Session { stream, by_us };
        self.opened.push_back(match event {
            ConnectionEvent::FullyNegotiatedInbound(inbound) => match inbound.protocol {
                Left(stream) => session(stream, false),
                Right(Left(stream)) => Opened::Link(stream, None),
                Right(Right(stream)) => Opened::Query(stream, None),
            },
            ConnectionEvent::FullyNegotiatedOutbound(outbound) => match outbound.info {
                Open::Session => session(outbound.protocol, true),
                Open::Link(socket) => Opened::Link(outbound.protocol, Some(socket)),
                Open::Query(asker) => Opened::Query(outbound.protocol, Some(asker)),
            },
            ConnectionEvent::DialUpgradeError(failed) if matches!(failed.info, Open::Session) => {
                Opened::NoSession(explain::cause(&failed.error))
            }
            _ => return,
        });
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use libp2p::core::UpgradeInfo;

    use super::*;

    /// A link has no opening of its own: after the name come the data plane's bytes, unchanged.
    #[test]
    fn streams_keep_their_names() {
        let mut handler = Handler::default();
        let accepted = handler.listen_protocol().upgrade().protocol_info();
        let accepted = Vec::from_iter(accepted.map(|name| name.to_string()));
        assert_eq!(
            accepted,
            ["/otela/mesh/1", "/otela/link/1", "/otela/query/1"]
        );

        let link = Open::Link(UnixStream::pair().unwrap().0);
        let opens = [Open::Session, link, Open::Query(oneshot::channel().0)];
        for (open, name) in opens.into_iter().zip(accepted) {
            handler.on_behaviour_event(open);
            let polled = handler.poll(&mut Context::from_waker(Waker::noop()));
            let Poll::Ready(ConnectionHandlerEvent::OutboundSubstreamRequest { protocol }) = polled
            else {
                panic!("{name} is not opened");
            };
            assert_eq!(Vec::from_iter(protocol.upgrade().protocol_info()), [&*name]);
        }
    }
}
