use std::future::poll_fn;
use std::time::Duration;

use libp2p::core::muxing::StreamMuxerExt;
use libp2p::futures::{AsyncReadExt, AsyncWriteExt};
use tokio::io::duplex;
use tokio::time::{sleep, timeout};
use tokio_util::compat::TokioAsyncReadCompatExt;
use yamux::Mode;

use super::super::muxer::Yamux;
use super::*;

const MIB: usize = 1 << 20;

#[test]
fn data_frames_are_found_however_the_bytes_are_cut() {
    let header = |kind: u8, stream: u32, length: u32| {
        [[0, kind, 0, 0], stream.to_be_bytes(), length.to_be_bytes()].concat()
    };
    let (body, window_update, ping) = (header(0, 9, 9), header(1, 3, 500), header(2, 0, 7));
    let frames = [header(0, 1, 12), body, window_update, header(0, 3, 0), ping];
    let bytes = [frames.concat(), header(0, 5, 1), vec![0]].concat();
    for size in 1..=bytes.len() {
        let (mut frames, mut found) = (Frames::default(), Vec::new());
        for piece in bytes.chunks(size) {
            frames.feed(piece, |stream, length| found.push((stream, length)));
        }
        assert_eq!(found, [(1, 12), (3, 0), (5, 1)], "in pieces of {size}");
    }
}

#[test]
fn many_small_backlogs_of_one_peer_do_not_get_anothers_larger_one_cut() {
    let mut accounts = Accounts::default();
    for (key, mib) in [((1, 1), 2), ((1, 2), 3), ((1, 3), 2), ((2, 1), 6)] {
        let account = Account {
            slot: Slot::default(),
            received: 0,
            read: 0,
        };
        accounts.by_stream.insert(key, account);
        accounts.add(key, 2 * FIRST_WINDOW + (mib << 20), FIRST_WINDOW);
    }
    let cuts = std::iter::from_fn(|| Some(accounts.remove_largest()?.excess() >> 20));
    assert_eq!(Vec::from_iter(cuts), [3, 6, 2, 2]);
}

/// Both ends of `N` streams on a new connection, whose receiving end belongs to `backlog`.
async fn streams<const N: usize>(backlog: &Arc<Backlog>) -> [[MeteredStream; 2]; N] {
    let (near, far) = duplex(MIB);
    let mut sender = Yamux(Backlog::new(u64::MAX)).start(near.compat(), Mode::Client);
    let mut receiver = Yamux(Arc::clone(backlog)).start(far.compat(), Mode::Server);
    // The first ping's answer is late, so the path seems long and windows grow.
    let _ = timeout(
        Duration::from_millis(200),
        poll_fn(|cx| receiver.poll_unpin(cx)),
    )
    .await;
    let mut opened = Vec::new();
    for _ in 0..N {
        let mut stream = poll_fn(|cx| sender.poll_outbound_unpin(cx)).await.unwrap();
        stream.write_all(&[0]).await.unwrap();
        opened.push(stream);
    }
    tokio::spawn(poll_fn(move |cx| sender.poll_unpin(cx)));
    let mut accepted = Vec::new();
    for _ in 0..N {
        accepted.push(poll_fn(|cx| receiver.poll_inbound_unpin(cx)).await.unwrap());
    }
    tokio::spawn(poll_fn(move |cx| receiver.poll_unpin(cx)));
    accepted.sort_by_key(|stream| stream.key);
    let mut pairs = opened.into_iter().zip(accepted);
    std::array::from_fn(|_| pairs.next().unwrap().into())
}

async fn pass([from, to]: &mut [MeteredStream; 2], bytes: usize) {
    let (sent, mut received) = (vec![0; bytes], vec![0; bytes]);
    let (written, read) = tokio::join!(from.write_all(&sent), to.read_exact(&mut received));
    written.and(read).unwrap();
}

#[tokio::test]
async fn the_stream_that_holds_the_most_is_reset_and_the_others_go_on() {
    let backlog = Backlog::new(3 * MIB as u64);
    let [mut stalled, mut beside] = streams(&backlog).await;
    let [mut slow] = streams(&backlog).await;
    let test = async {
        for pair in [&mut stalled, &mut slow] {
            // Pieces within the limit, until the window is well beyond it.
            for _ in 0..16 {
                pass(pair, MIB).await;
            }
        }
        stalled[0].write_all(&vec![0; 5 * MIB / 2]).await.unwrap();
        while lock(&backlog.accounts).excess < 2 * MIB as u64 {
            sleep(Duration::from_millis(5)).await;
        }
        // Its bytes cross the limit, but it is not the one to blame.
        slow[0].write_all(&vec![0; 3 * MIB / 2]).await.unwrap();
        assert_eq!(stalled[0].read(&mut [0]).await.unwrap(), 0);
        let cut = stalled[1].read(&mut [0]).await.unwrap_err();
        assert_eq!(cut.kind(), ErrorKind::OutOfMemory);

        slow[1].read_exact(&mut vec![0; 3 * MIB / 2]).await.unwrap();
        pass(&mut beside, MIB).await;
    };
    timeout(Duration::from_secs(40), test).await.unwrap();

    drop((stalled, beside, slow));
    let accounts = lock(&backlog.accounts);
    assert_eq!((accounts.by_stream.len(), accounts.excess), (0, 0));
}
