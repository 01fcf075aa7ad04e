//! The challenges that a head hands out, and the relays that have answered one. Pure.
//!
//! A nonce carries its own proof, so handing one out stores nothing, and a flood of requests for
//! them cannot displace anybody's.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, PeerId};
use sha2::{Digest, Sha256};

const NONCE_LIFETIME: Duration = Duration::from_secs(60);
const ENTRY_LIFETIME: Duration = Duration::from_secs(600);
const MAX_ENTRIES: usize = 64;
const MAX_SPENT_NONCES: usize = 4096;

/// The second of issue (4 bytes), a counter (4), a digest of the peer ID (8), and a MAC of those.
pub(super) type Nonce = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Denial {
    BadNonce,
    AnotherPeersNonce,
    Full,
}

pub(super) struct Registry {
    mac: Hmac<Sha256>,
    started: Instant,
    issued: u32,
    /// With the time at which each may be forgotten.
    spent: HashMap<Nonce, Instant>,
    entries: BTreeMap<PeerId, (SocketAddr, Instant)>,
}

impl Registry {
    pub(super) fn new(secret: &[u8], now: Instant) -> Self {
        Self {
            mac: Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"),
            started: now,
            issued: 0,
            spent: HashMap::new(),
            entries: BTreeMap::new(),
        }
    }

    pub(super) fn challenge(&mut self, peer: PeerId, now: Instant) -> Nonce {
        self.issued = self.issued.wrapping_add(1);
        let second = now.duration_since(self.started).as_secs() as u32;
        let mut nonce = [0; 32];
        nonce[..4].copy_from_slice(&second.to_be_bytes());
        nonce[4..8].copy_from_slice(&self.issued.to_be_bytes());
        nonce[8..16].copy_from_slice(&Sha256::digest(peer.to_bytes())[..8]);
        let mac = self.mac.clone().chain_update(&nonce[..16]).finalize();
        nonce[16..].copy_from_slice(&mac.into_bytes()[..16]);
        nonce
    }

    pub(super) fn check(&self, nonce: &Nonce, peer: PeerId, now: Instant) -> Result<(), Denial> {
        let mac = self.mac.clone().chain_update(&nonce[..16]);
        let second = u32::from_be_bytes([nonce[0], nonce[1], nonce[2], nonce[3]]);
        let expiry = self.started + Duration::from_secs(second.into()) + NONCE_LIFETIME;
        let is_ours = mac.verify_truncated_left(&nonce[16..]).is_ok();
        if !is_ours || now >= expiry || self.spent.contains_key(nonce) {
            Err(Denial::BadNonce)
        } else if nonce[8..16] != Sha256::digest(peer.to_bytes())[..8] {
            Err(Denial::AnotherPeersNonce)
        } else {
            Ok(())
        }
    }

    /// Spends the nonce, and lists the peer or renews its entry.
    pub(super) fn register(
        &mut self,
        nonce: Nonce,
        peer: PeerId,
        addr: SocketAddr,
        now: Instant,
    ) -> Result<Multiaddr, Denial> {
        self.check(&nonce, peer, now)?;
        self.spent.retain(|_, until| now < *until);
        self.entries.retain(|_, (_, until)| now < *until);
        let has_room = self.entries.len() < MAX_ENTRIES || self.entries.contains_key(&peer);
        if !has_room || self.spent.len() >= MAX_SPENT_NONCES {
            return Err(Denial::Full);
        }
        self.spent.insert(nonce, now + NONCE_LIFETIME);
        self.entries.insert(peer, (addr, now + ENTRY_LIFETIME));
        Ok(multiaddr(peer, addr))
    }

    pub(super) fn addrs(&self, now: Instant) -> Vec<Multiaddr> {
        let live = self.entries.iter().filter(|(_, (_, until))| now < *until);
        live.map(|(peer, (addr, _))| multiaddr(*peer, *addr))
            .collect()
    }
}

fn multiaddr(peer: PeerId, addr: SocketAddr) -> Multiaddr {
    let tcp = Multiaddr::from(addr.ip()).with(Protocol::Tcp(addr.port()));
    tcp.with(Protocol::P2p(peer))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn register(registry: &mut Registry, peer: PeerId, now: Instant) -> Result<Multiaddr, Denial> {
        let nonce = registry.challenge(peer, now);
        registry.register(nonce, peer, ([203, 0, 113, 1], 5).into(), now)
    }

    #[test]
    fn a_nonce_is_good_for_one_peer_on_one_head_for_a_minute_whatever_else_is_asked() {
        let (start, peer) = (Instant::now(), PeerId::random());
        let mut registry = Registry::new(b"secret", start);
        let issued = start + 100 * SECOND;
        let nonce = registry.challenge(peer, issued);
        for _ in 0..2 * MAX_SPENT_NONCES {
            assert_ne!(registry.challenge(peer, issued), nonce);
        }
        assert_eq!(registry.check(&nonce, peer, issued + 59 * SECOND), Ok(()));

        let bad = Err(Denial::BadNonce);
        assert_eq!(registry.check(&nonce, peer, issued + 60 * SECOND), bad);
        let elsewhere = Registry::new(b"another", start);
        assert_eq!(elsewhere.check(&nonce, peer, issued), bad);
        for byte in 0..nonce.len() {
            let mut changed = nonce;
            changed[byte] ^= 1;
            assert_eq!(registry.check(&changed, peer, issued), bad);
        }
        let borrowed = registry.check(&nonce, PeerId::random(), issued);
        assert_eq!(borrowed, Err(Denial::AnotherPeersNonce));
    }

    #[test]
    fn entries_last_ten_minutes_and_a_full_list_still_renews_its_own() {
        let (start, first) = (Instant::now(), PeerId::random());
        let mut registry = Registry::new(b"secret", start);
        let addr = register(&mut registry, first, start).unwrap();
        for _ in 1..MAX_ENTRIES {
            register(&mut registry, PeerId::random(), start).unwrap();
        }
        let late = start + 599 * SECOND;
        let refused = register(&mut registry, PeerId::random(), late);
        assert_eq!(refused, Err(Denial::Full));
        register(&mut registry, first, late).unwrap();
        assert_eq!(registry.addrs(late).len(), MAX_ENTRIES);
        assert_eq!(registry.addrs(late + SECOND), [addr]);
        register(&mut registry, PeerId::random(), late + SECOND).unwrap();
        assert_eq!(registry.spent.len(), 2);
    }
}
