use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use otela_common::{Carrier, DataSide, PeerId, PeerView, QuicTraffic, RTT_BUCKETS_MICROS, View};

use super::cgroup::locate;
use super::layout::TcpRecord;
use super::ledger::{KEPT_AFTER_CLOSE, KEPT_AFTER_FAILURE, Ledger, MAX_PEERS, TcpTotals, Way};
use super::sampler::Sampler;

const SECOND: Duration = Duration::from_secs(1);

fn totals(segments_sent: u32, retransmits: u32, rtt_us: u32) -> TcpTotals {
    TcpTotals {
        record: TcpRecord {
            rtt_us,
            retransmits,
            ..TcpRecord::default()
        },
        min_rtt_us: Some(rtt_us / 2),
        segments_sent,
        ..TcpTotals::default()
    }
}

#[test]
fn the_programs_buckets_are_the_published_ones() {
    let bucket_of = |micros| {
        let mut record = TcpRecord::default();
        record.count_rtt(micros);
        record.rtt_counts.iter().position(|count| *count == 1)
    };
    for (bucket, bound) in RTT_BUCKETS_MICROS.into_iter().enumerate() {
        assert_eq!(bucket_of(bound), Some(bucket));
        assert_eq!(bucket_of(bound + 1), Some(bucket + 1));
    }
    assert_eq!([bucket_of(0), bucket_of(u32::MAX)], [Some(0), Some(15)]);
}

#[test]
fn sockets_add_up_across_a_wrap_and_the_busiest_gives_the_round_trip() {
    let (mut ledger, peer, now) = (Ledger::default(), PeerId::random(), Instant::now());
    let (busy, quiet) = (totals(89, 4, 900), totals(10, 1, 40_000));
    for (before, after) in [(totals(u32::MAX, 0, 0), busy), (totals(0, 0, 0), quiet)] {
        assert!(ledger.handle_open(peer, Way::Tcp));
        ledger.handle_tcp(peer, &before, &after);
    }
    let first = &ledger.finish_round(now, |_| true)[&peer];
    assert_eq!((first.segments_sent, first.retransmits), (100, 5));
    assert_eq!((first.rtt_us, first.min_rtt_us), (Some(900), Some(450)));

    ledger.handle_tcp(peer, &busy, &busy);
    ledger.handle_tcp(peer, &quiet, &quiet);
    assert_eq!(ledger.finish_round(now + SECOND, |_| true)[&peer], *first);
}

#[test]
fn loss_is_recent_and_one_lost_heartbeat_is_little() {
    let (mut ledger, now) = (Ledger::default(), Instant::now());
    let (lossy, idle) = (PeerId::random(), PeerId::random());
    for (peer, after) in [(lossy, totals(950, 100, 1)), (idle, totals(2, 1, 1))] {
        ledger.handle_open(peer, Way::Tcp);
        ledger.handle_tcp(peer, &TcpTotals::default(), &after);
    }
    let first = ledger.finish_round(now, |_| true);
    assert_eq!(first[&lossy].loss, 0.1);
    assert!(first[&idle].loss < 0.02);
    let last = (1..300).map(|second| ledger.finish_round(now + second * SECOND, |_| true));
    let last = &last.fold(first, |_, round| round)[&lossy];
    assert_eq!((last.loss, last.retransmits), (0.0, 100));
}

#[test]
fn a_needless_retransmission_is_no_loss() {
    let (mut ledger, peer, now) = (Ledger::default(), PeerId::random(), Instant::now());
    let (sent, mut answered) = (totals(50, 3, 1), totals(50, 3, 1));
    answered.duplicates = 2;
    ledger.handle_open(peer, Way::Tcp);
    ledger.handle_tcp(peer, &TcpTotals::default(), &sent);
    assert_eq!(ledger.finish_round(now, |_| true)[&peer].loss, 0.03);
    ledger.handle_tcp(peer, &sent, &answered);
    let figures = &ledger.finish_round(now, |_| true)[&peer];
    assert_eq!((figures.loss, figures.retransmits), (0.01, 3));
}

#[test]
fn a_relayed_peer_has_the_path_of_its_first_hop_until_it_has_its_own() {
    let (mut ledger, now) = (Ledger::default(), Instant::now());
    let [head, relay, worker] = [(); 3].map(|()| PeerId::random());
    ledger.handle_open(head, Way::Tcp);
    ledger.handle_open(relay, Way::Relay(head));
    ledger.handle_open(worker, Way::Relay(relay));
    ledger.handle_tcp(head, &TcpTotals::default(), &totals(50, 10, 7000));
    let relayed = &ledger.finish_round(now, |_| true)[&worker];
    assert_eq!((relayed.relay, relayed.rtt_us), (Some(relay), Some(7000)));
    assert_eq!((relayed.loss, relayed.retransmits), (0.1, 0));

    ledger.handle_open(worker, Way::Tcp);
    ledger.handle_tcp(worker, &TcpTotals::default(), &totals(1, 0, 30));
    let direct = &ledger.finish_round(now, |_| true)[&worker];
    assert_eq!((direct.relay, direct.rtt_us), (None, Some(30)));
    assert_eq!(direct.loss, 0.0);
}

#[test]
fn peers_are_bounded_and_go_some_time_after_their_last_event() {
    let (mut ledger, now) = (Ledger::default(), Instant::now());
    let [stays, left, unreachable] = [(); 3].map(|()| PeerId::random());
    ledger.handle_open(stays, Way::Quic);
    ledger.handle_open(left, Way::Tcp);
    ledger.handle_close(left, Way::Tcp, now);
    ledger.handle_failure(unreachable, now);
    assert_eq!(ledger.finish_round(now, |_| true)[&left].closes, 1);
    let later = ledger.finish_round(now + KEPT_AFTER_CLOSE, |_| true);
    assert!(!later.contains_key(&left) && later[&unreachable].failed_connects == 1);

    (0..MAX_PEERS).for_each(|_| ledger.handle_failure(PeerId::random(), now));
    assert!(!ledger.handle_open(left, Way::Tcp) && ledger.handle_open(stays, Way::Tcp));
    let last = ledger.finish_round(now + KEPT_AFTER_FAILURE, |_| true);
    assert_eq!(Vec::from_iter(last.into_keys()), [stays]);
}

#[test]
fn a_stranger_is_not_shown_and_a_member_is_with_all_that_came_before() {
    let (mut ledger, peer, now) = (Ledger::default(), PeerId::random(), Instant::now());
    ledger.handle_open(peer, Way::Tcp);
    assert!(ledger.finish_round(now, |_| false).is_empty());
    assert_eq!(ledger.finish_round(now, |_| true)[&peer].connects, 1);
    ledger.handle_close(peer, Way::Tcp, now);
    assert_eq!(ledger.finish_round(now, |_| false)[&peer].closes, 1);
}

#[test]
fn the_cgroup_is_found_on_hosts_and_in_containers() {
    let mount = |root, at| format!("30 24 0:26 {root} {at} rw shared:4 - cgroup2 cgroup2 rw\n");
    let v1 = "31 24 0:27 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n";
    for (memberships, mounts, expected) in [
        (
            "0::/a/b.service\n",
            mount("/", "/cg"),
            Some("/cg/a/b.service"),
        ),
        (
            "1:cpu:/x\n0::/\n",
            mount("/", "/c\\040g") + v1,
            Some("/c g"),
        ),
        (
            "0::/docker/1/in\n",
            mount("/docker/1", "/cg"),
            Some("/cg/in"),
        ),
        ("0::/docker/12\n", mount("/docker/1", "/cg"), None),
        ("0::/../outside\n", mount("/", "/cg"), None),
        ("1:cpu:/x\n", v1.to_owned(), None),
    ] {
        let found = locate(memberships, &mounts);
        assert_eq!(found, expected.map(PathBuf::from), "{memberships}");
    }
}

/// The data plane's end of a bridge whose snapshot lists `peer`, read by this thread.
fn side_with(peer: PeerId) -> DataSide {
    let (control, side, _) = otela_common::bridge(PeerId::random(), 1).unwrap();
    control.publish(View {
        peers: vec![PeerView::connected(peer, Vec::new())],
        ..View::default()
    });
    side.observer().set_reader(std::thread::current());
    side
}

/// Sends 20 kB each way on a socket of `peer`, and checks every figure of it.
fn measure_a_socket(sampler: &mut Sampler, side: &DataSide, peer: PeerId, host: &str) -> u64 {
    let listener = TcpListener::bind((host, 0)).unwrap();
    let mut theirs = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut ours, _) = listener.accept().unwrap();
    let observed = (side.observer()).opened(peer, Carrier::tcp(ours.as_fd()).unwrap());
    sampler.follow(Instant::now());
    let mut bytes = [0; 1000];
    for _ in 0..20 {
        ours.write_all(&bytes).unwrap();
        theirs.read_exact(&mut bytes).unwrap();
        theirs.write_all(&bytes).unwrap();
        ours.read_exact(&mut bytes).unwrap();
    }
    sampler.round(Instant::now());
    let open = side.observer().latest().peers[&peer].clone();
    assert_eq!((open.bytes_sent, open.bytes_received), (20_000, 20_000));
    assert_eq!(
        open.rtt_us,
        crate::transport::tcp_info::read(&ours).map(|it| it.tcpi_rtt)
    );
    let for_policies = side.snapshot().peers[&peer].load.round_trip();
    assert_eq!(for_policies, u64::from(open.min_rtt_us.unwrap()) * 1000);

    // The peer hears of the close although the sampler still has a descriptor.
    drop((observed, ours));
    assert_eq!(theirs.read(&mut bytes).unwrap(), 0);
    sampler.follow(Instant::now());
    sampler.round(Instant::now());
    let closed = &side.observer().latest().peers[&peer];
    assert_eq!(
        (closed.connects, closed.closes, closed.rtt_us),
        (1, 1, None)
    );
    open.rtt_histogram.counts.iter().sum()
}

#[test]
fn a_polled_socket_gives_its_figures_to_the_api_and_the_policies() {
    let peer = PeerId::random();
    let side = side_with(peer);
    let mut sampler = Sampler::new(None, side.clone());
    assert_eq!(measure_a_socket(&mut sampler, &side, peer, "127.0.0.1"), 1);
}

#[test]
#[ignore = "needs root, to load eBPF programs and make a cgroup"]
fn the_programs_see_every_round_trip_and_datagram_of_a_peer_and_no_others() {
    for host in ["127.0.0.1", "::1"] {
        let (kernel, _cgroup) = super::attach(true).unwrap();
        let peer = PeerId::random();
        let side = side_with(peer);
        let mut sampler = Sampler::new(Some(kernel), side.clone());
        assert_eq!(measure_a_socket(&mut sampler, &side, peer, host), 20);

        let [ours, theirs, stranger] = [(); 3].map(|()| UdpSocket::bind((host, 0)).unwrap());
        let [to_us, to_them] = [&ours, &theirs].map(|socket| socket.local_addr().unwrap());
        let observed = [(); 2].map(|()| side.observer().opened(peer, Carrier::Quic(to_them)));
        sampler.follow(Instant::now());
        stranger.send_to(&[0; 7], to_us).unwrap();
        theirs.send_to(&[0; 1200], to_us).unwrap();
        for _ in 0..2 {
            ours.recv(&mut [0; 1200]).unwrap();
            ours.send_to(&[0; 50], to_them).unwrap();
        }
        assert_eq!(sampler.entries(), Some([0, 1]));
        drop(observed);
        sampler.follow(Instant::now());
        sampler.round(Instant::now());
        let expected = QuicTraffic {
            datagrams_sent: 2,
            datagrams_received: 1,
            bytes_sent: 100,
            bytes_received: 1200,
        };
        assert_eq!(side.observer().latest().peers[&peer].quic, expected);
        assert_eq!(sampler.entries(), Some([0, 0]));
    }
}
