//! QUIC with one socket for all the dials that must not come from the listening port.
//!
//! libp2p would bind a socket for each, with 3 MiB of receive buffers. A dial to a lost worker
//! lasts until its timeout and is repeated, so a few dozen of them cost a head over 100 MiB.

use std::pin::Pin;
use std::task::{Context, Poll};

use libp2p::core::transport::{DialOpts, ListenerId, PortUse, TransportEvent};
use libp2p::{Multiaddr, Transport, TransportError, quic};

type Inner = quic::tokio::Transport;

pub(super) struct Quic {
    listening: Inner,
    /// Has no listener, so the port that it reuses is one of its own for each address family.
    dialling: Inner,
}

impl Quic {
    pub(super) fn new(config: quic::Config) -> Self {
        Self {
            listening: Inner::new(config.clone()),
            dialling: Inner::new(config),
        }
    }
}

impl Transport for Quic {
    type Output = <Inner as Transport>::Output;
    type Error = quic::Error;
    type ListenerUpgrade = <Inner as Transport>::ListenerUpgrade;
    type Dial = <Inner as Transport>::Dial;

    fn listen_on(
        &mut self,
        id: ListenerId,
        addr: Multiaddr,
    ) -> Result<(), TransportError<quic::Error>> {
        self.listening.listen_on(id, addr)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.listening.remove_listener(id)
    }

    fn dial(
        &mut self,
        addr: Multiaddr,
        opts: DialOpts,
    ) -> Result<Self::Dial, TransportError<quic::Error>> {
        // The end of a hole punch that plays the listener needs the listening port, whatever it asks.
        if opts.role.is_listener() || opts.port_use == PortUse::Reuse {
            return self.listening.dial(addr, opts);
        }
        let port_use = PortUse::Reuse;
        self.dialling.dial(addr, DialOpts { port_use, ..opts })
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, quic::Error>> {
        Pin::new(&mut self.listening).poll(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use libp2p::core::Endpoint;
    use libp2p::multiaddr::Protocol;
    use otela_common::Keypair;
    use tokio::net::UdpSocket;

    use super::*;

    fn addr(port: u16) -> Multiaddr {
        format!("/ip4/127.0.0.1/udp/{port}/quic-v1")
            .parse()
            .unwrap()
    }

    #[tokio::test]
    async fn dials_from_a_new_port_share_one_that_is_not_the_listening_port() {
        let mut quic = Quic::new(quic::Config::new(&Keypair::generate_ed25519()));
        quic.listen_on(ListenerId::next(), addr(0)).unwrap();
        let listening = poll_fn(|cx| Pin::new(&mut quic).poll(cx)).await;
        let listening = listening.into_new_address().unwrap();

        let (mut sources, mut silent_peers) = (Vec::new(), Vec::new());
        for port_use in [PortUse::New, PortUse::New, PortUse::Reuse] {
            let peer = UdpSocket::bind("127.0.0.1:0").await.unwrap();
            let (to, role) = (addr(peer.local_addr().unwrap().port()), Endpoint::Dialer);
            tokio::spawn(quic.dial(to, DialOpts { role, port_use }).unwrap());
            let (_, source) = peer.recv_from(&mut [0; 2048]).await.unwrap();
            sources.push(Protocol::Udp(source.port()));
            silent_peers.push(peer);
        }
        assert_eq!(sources[0], sources[1]);
        assert_ne!(sources[0], sources[2]);
        assert_eq!(listening.iter().nth(1).unwrap(), sources[2]);
    }
}
