//! Adds up the connections' figures by peer, and forgets the peers that have gone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use otela_common::{PeerId, PeerTelemetry};

use super::layout::{Flow, TcpRecord};

pub(super) const MAX_PEERS: usize = 32_768;
/// Long enough for a peer that reconnects to keep its counts.
pub(super) const KEPT_AFTER_CLOSE: Duration = Duration::from_secs(5);
/// Longer than the pause between two dials, so that failures add up.
pub(super) const KEPT_AFTER_FAILURE: Duration = Duration::from_secs(60);
const LOSS_HALF_LIFE: Duration = Duration::from_secs(15);
/// Counted as sent besides the real ones, so that one lost heartbeat is not taken for a bad path.
const ASSUMED_SEGMENTS: f32 = 50.0;
/// A circuit can run inside another.
const MAX_RELAY_DEPTH: usize = 4;

/// A TCP socket's totals so far. The 32-bit ones wrap.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TcpTotals {
    pub(super) record: TcpRecord,
    pub(super) min_rtt_us: Option<u32>,
    pub(super) segments_sent: u32,
    /// Retransmissions that the peer says it did not need.
    pub(super) duplicates: u32,
    pub(super) bytes_sent: u64,
    pub(super) bytes_received: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Tcp,
    Quic,
    Relay(PeerId),
}

#[derive(Default)]
pub(super) struct Ledger {
    accounts: BTreeMap<PeerId, Account>,
    last_round: Option<Instant>,
}

#[derive(Default)]
struct Account {
    figures: PeerTelemetry,
    /// It has been in the mesh, or been dialled. Anyone can make a key and open a link with it,
    /// and that alone must not add a series to the metrics.
    is_shown: bool,
    open_tcp: u32,
    open_quic: u32,
    /// One for each open circuit.
    relays: Vec<PeerId>,
    kept_until: Option<Instant>,
    /// These two fade with [`LOSS_HALF_LIFE`].
    recent_segments: f32,
    recent_losses: f32,
    /// In this round: the most segments that one socket sent, and that socket's round trip.
    busiest: Option<(u32, u32)>,
    shortest_rtt_us: Option<u32>,
}

impl Ledger {
    fn admit(&mut self, peer: PeerId) -> Option<&mut Account> {
        let has_room = self.accounts.len() < MAX_PEERS || self.accounts.contains_key(&peer);
        has_room.then(|| self.accounts.entry(peer).or_default())
    }

    /// `false` means that there is no room for another peer, and nothing was noted.
    pub(super) fn handle_open(&mut self, peer: PeerId, way: Way) -> bool {
        let Some(account) = self.admit(peer) else {
            return false;
        };
        match way {
            Way::Tcp => {
                account.open_tcp += 1;
                account.figures.connects += 1;
            }
            Way::Quic => account.open_quic += 1,
            Way::Relay(relay) => account.relays.push(relay),
        }
        true
    }

    pub(super) fn handle_close(&mut self, peer: PeerId, way: Way, now: Instant) {
        let Some(account) = self.accounts.get_mut(&peer) else {
            return;
        };
        match way {
            Way::Tcp => {
                account.open_tcp -= 1;
                account.figures.closes += 1;
            }
            Way::Quic => account.open_quic -= 1,
            Way::Relay(relay) => {
                if let Some(place) = account.relays.iter().position(|it| *it == relay) {
                    account.relays.remove(place);
                }
            }
        }
        account.kept_until = account.kept_until.max(Some(now + KEPT_AFTER_CLOSE));
    }

    pub(super) fn handle_failure(&mut self, peer: PeerId, now: Instant) {
        if let Some(account) = self.admit(peer) {
            account.figures.failed_connects += 1;
            account.is_shown = true;
            account.kept_until = Some(now + KEPT_AFTER_FAILURE);
        }
    }

    /// Takes in what one socket has done between two readings.
    pub(super) fn handle_tcp(&mut self, peer: PeerId, before: &TcpTotals, after: &TcpTotals) {
        let Some(account) = self.accounts.get_mut(&peer) else {
            return;
        };
        let (old, new) = (&before.record, &after.record);
        let segments = after.segments_sent.wrapping_sub(before.segments_sent);
        let retransmits = new.retransmits.wrapping_sub(old.retransmits);
        account.recent_segments += segments as f32;
        // A late acknowledgement, as from a busy machine, also brings a retransmission.
        let duplicates = after.duplicates.wrapping_sub(before.duplicates);
        account.recent_losses += retransmits as f32 - duplicates as f32;
        if new.rtt_us > 0 {
            account.busiest = account.busiest.max(Some((segments, new.rtt_us)));
        }
        let shortest = account.shortest_rtt_us.into_iter().chain(after.min_rtt_us);
        account.shortest_rtt_us = shortest.min();

        let figures = &mut account.figures;
        figures.segments_sent += u64::from(segments);
        figures.retransmits += u64::from(retransmits);
        figures.bytes_sent += after.bytes_sent.saturating_sub(before.bytes_sent);
        figures.bytes_received += after.bytes_received.saturating_sub(before.bytes_received);
        figures.rtt_histogram.sum_us += new.rtt_sum_us.saturating_sub(old.rtt_sum_us);
        for (bucket, count) in figures.rtt_histogram.counts.iter_mut().enumerate() {
            *count += new.rtt_counts[bucket].saturating_sub(old.rtt_counts[bucket]);
        }
    }

    pub(super) fn handle_quic(&mut self, peer: PeerId, before: &Flow, after: &Flow) {
        let Some(account) = self.accounts.get_mut(&peer) else {
            return;
        };
        let rise = |of: fn(&Flow) -> u64| of(after).saturating_sub(of(before));
        let quic = &mut account.figures.quic;
        quic.datagrams_sent += rise(|flow| flow.sent.count);
        quic.datagrams_received += rise(|flow| flow.received.count);
        quic.bytes_sent += rise(|flow| flow.sent.payload_bytes);
        quic.bytes_received += rise(|flow| flow.received.payload_bytes);
    }

    /// Ends a round, in which every open socket has been read.
    pub(super) fn finish_round(
        &mut self,
        now: Instant,
        is_member: impl Fn(&PeerId) -> bool,
    ) -> BTreeMap<PeerId, PeerTelemetry> {
        let elapsed = now - self.last_round.replace(now).unwrap_or(now);
        let kept = 0.5f32.powf(elapsed.div_duration_f32(LOSS_HALF_LIFE));
        self.accounts.retain(|id, account| {
            account.is_shown |= is_member(id);
            account.finish_round(kept);
            account.is_direct() || !account.relays.is_empty() || account.kept_until > Some(now)
        });
        let accounts = self.accounts.iter().filter(|(_, it)| it.is_shown);
        accounts.map(|(id, it)| (*id, self.figures(it))).collect()
    }

    fn figures(&self, account: &Account) -> PeerTelemetry {
        let mut first_hop = account;
        for _ in 0..MAX_RELAY_DEPTH {
            let relay = first_hop.relay().and_then(|id| self.accounts.get(&id));
            first_hop = relay.unwrap_or(first_hop);
        }
        PeerTelemetry {
            relay: account.relay(),
            rtt_us: first_hop.figures.rtt_us,
            min_rtt_us: first_hop.figures.min_rtt_us,
            loss: first_hop.figures.loss,
            ..account.figures.clone()
        }
    }
}

impl Account {
    fn is_direct(&self) -> bool {
        self.open_tcp + self.open_quic > 0
    }

    fn relay(&self) -> Option<PeerId> {
        self.relays.first().copied().filter(|_| !self.is_direct())
    }

    fn finish_round(&mut self, kept: f32) {
        let figures = &mut self.figures;
        let is_open = self.open_tcp > 0;
        // An idle socket's estimate is as old as its last segment.
        let is_news = |(segments, _): &(u32, u32)| *segments > 0 || figures.rtt_us.is_none();
        let fresh = self.busiest.take().filter(is_news).map(|(_, rtt)| rtt);
        figures.rtt_us = fresh.or(figures.rtt_us).filter(|_| is_open);
        figures.min_rtt_us = self.shortest_rtt_us.take().filter(|_| is_open);
        self.recent_losses = self.recent_losses.max(0.0);
        let share = self.recent_losses / (self.recent_segments + ASSUMED_SEGMENTS);
        // Rounded, so that old losses come to an end.
        figures.loss = (share.min(1.0) * 1e4).round() / 1e4;
        self.recent_segments *= kept;
        self.recent_losses *= kept;
    }
}
