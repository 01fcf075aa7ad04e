//! Carries one connection's frames, and notices when its peer falls silent.
//!
//! A frame is a 32-bit big-endian length and that many bytes. The end that opened the session sends
//! at least a heartbeat every 1.6 s. The other answers, so that its TCP acknowledgement
//! travels for free, and beats by itself only when nothing comes. Heartbeats never wake the driver,
//! nor wait for it: a node that is behind with its table would lose its peers, and fall further behind.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use libp2p::futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use prost::Message as _;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::net::Pulse;
use crate::table::{Frame, MAX_FRAME_BYTES, SessionId};

const HEARTBEAT: Duration = Duration::from_millis(1600);
const UNPROMPTED_HEARTBEAT: Duration = Duration::from_millis(1850);
/// Heartbeats leave on multiples of this by the wall clock. Those of a cluster's workers then reach
/// a head together, and it wakes once for many. A coarser grid would hold up its links for longer.
const HEARTBEAT_GRID: Duration = Duration::from_millis(200);
/// A heartbeat has time for four TCP retransmissions, and waiting requests are retried within 6 s.
const SILENCE_LIMIT: Duration = Duration::from_millis(4850);
/// A timer this late means that this process was stalled, and may have answers waiting unread.
const STALL: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) enum Event {
    Frame(Frame),
    /// The last frame is written, and another may follow.
    Writable,
    Ended(io::Error),
}

impl Pulse {
    fn deadline(&self) -> Instant {
        self.last_heard() + SILENCE_LIMIT
    }

    async fn stopped(&self) -> io::Error {
        loop {
            let deadline = self.deadline();
            sleep_until(deadline).await;
            if self.deadline() == deadline && deadline.elapsed() > STALL {
                sleep(HEARTBEAT).await;
            }
            if self.deadline() == deadline {
                return io::Error::other(format!("it has been silent for {SILENCE_LIMIT:?}"));
            }
        }
    }
}

pub(super) struct Session {
    pub(super) id: SessionId,
    pub(super) opened_by_us: bool,
    pub(super) pulse: Arc<Pulse>,
    pub(super) events: mpsc::Sender<(SessionId, Event)>,
}

impl Session {
    pub(super) async fn run(
        self,
        stream: impl AsyncRead + AsyncWrite,
        frames: mpsc::Receiver<Frame>,
    ) {
        let (reader, writer) = stream.split();
        let (prompt, written) = (Notify::new(), Notify::new());
        self.pulse.hear();
        let cause = tokio::select! {
            biased;
            Err(cause) = self.read(reader, &prompt) => cause,
            Err(cause) = self.write(writer, frames, &prompt, &written) => cause,
            never = self.report_writes(&written) => match never {},
            cause = self.pulse.stopped() => cause,
        };
        self.report(Event::Ended(cause)).await;
    }

    async fn read(&self, mut reader: impl AsyncRead + Unpin, prompt: &Notify) -> io::Result<()> {
        loop {
            let mut length = [0; 4];
            reader.read_exact(&mut length).await?;
            self.pulse.hear();
            let length = u32::from_be_bytes(length) as usize;
            if length > MAX_FRAME_BYTES {
                return Err(io::Error::other("it sent an oversized frame"));
            } else if length > 0 {
                let mut bytes = vec![0; length];
                reader.read_exact(&mut bytes).await?;
                let frame = Frame::decode(&*bytes).map_err(io::Error::other)?;
                // Nothing is read meanwhile, so the silence is not the peer's.
                let mut report = pin!(self.report(Event::Frame(frame)));
                while timeout(HEARTBEAT, &mut report).await.is_err() {
                    self.pulse.hear();
                }
            } else if !self.opened_by_us {
                prompt.notify_one();
            }
        }
    }

    async fn write(
        &self,
        mut writer: impl AsyncWrite + Unpin,
        mut frames: mpsc::Receiver<Frame>,
        prompt: &Notify,
        written: &Notify,
    ) -> io::Result<()> {
        loop {
            let longest_pause = match self.opened_by_us {
                true => until_heartbeat(UNIX_EPOCH.elapsed().unwrap_or_default()),
                false => UNPROMPTED_HEARTBEAT,
            };
            let frame = tokio::select! {
                Some(frame) = frames.recv() => frame,
                () = prompt.notified() => Frame::default(),
                () = sleep(longest_pause) => Frame::default(),
            };
            let mut bytes = (frame.encoded_len() as u32).to_be_bytes().to_vec();
            frame.encode(&mut bytes)?;
            writer.write_all(&bytes).await?;
            writer.flush().await?;
            if !frame.is_empty() {
                written.notify_one();
            }
        }
    }

    async fn report_writes(&self, written: &Notify) -> Infallible {
        loop {
            written.notified().await;
            self.report(Event::Writable).await;
        }
    }

    async fn report(&self, event: Event) {
        // Without a driver this task is about to be aborted.
        let _ = self.events.send((self.id, event)).await;
    }
}

/// The time from `wall_clock` to the last point of the grid within a [`HEARTBEAT`].
fn until_heartbeat(wall_clock: Duration) -> Duration {
    let past_grid = (wall_clock + HEARTBEAT).as_micros() % HEARTBEAT_GRID.as_micros();
    HEARTBEAT - Duration::from_micros(past_grid as u64)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _, DuplexStream, duplex};
    use tokio::task::JoinHandle;
    use tokio_util::compat::TokioAsyncReadCompatExt;

    use super::*;
    use crate::table::Message;

    const HOUR: Duration = Duration::from_secs(3600);

    /// Yields why the session ended.
    fn start(stream: DuplexStream, opened_by_us: bool, pulse: Arc<Pulse>) -> JoinHandle<String> {
        tokio::spawn(async move {
            let ((events, mut reported), (_sender, frames)) = (mpsc::channel(1), mpsc::channel(1));
            let session = Session {
                id: SessionId(1),
                opened_by_us,
                pulse,
                events,
            };
            session.run(stream.compat(), frames).await;
            match reported.recv().await {
                Some((_, Event::Ended(cause))) => cause.to_string(),
                other => panic!("{other:?}"),
            }
        })
    }

    #[test]
    fn nodes_whose_clocks_agree_beat_together() {
        let beat = |ms| ms + until_heartbeat(Duration::from_millis(ms)).as_millis() as u64;
        assert_eq!(
            [999, 1000, 1003, 1199, 1200].map(beat),
            [2400, 2600, 2600, 2600, 2800]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn heartbeats_keep_an_idle_session_open_and_never_wake_the_driver() {
        let (near, far) = duplex(64);
        let ends = [
            start(near, true, Pulse::new()),
            start(far, false, Pulse::new()),
        ];
        sleep(HOUR).await;
        assert!(!ends.iter().any(JoinHandle::is_finished));
        ends[0].abort();
        let [_, far] = ends;
        assert!(!far.await.unwrap().contains("silent"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_driver_that_is_behind_costs_neither_end_its_session() {
        let (near, far) = duplex(4096);
        let ((events, mut reported), frame) =
            (mpsc::channel(1), Frame::from_iter([Message::Follow(true)]));
        let _senders = [(near, true), (far, false)].map(|(stream, opened_by_us)| {
            let (sender, frames) = mpsc::channel(1);
            sender.try_send(frame.clone()).unwrap();
            let session = Session {
                id: SessionId(1),
                opened_by_us,
                pulse: Pulse::new(),
                events: events.clone(),
            };
            tokio::spawn(session.run(stream.compat(), frames));
            sender
        });
        sleep(10 * SILENCE_LIMIT).await;
        let mut count = 0;
        while let Ok(Some((_, event))) = timeout(HOUR, reported.recv()).await {
            assert!(!matches!(event, Event::Ended(_)), "{event:?}");
            count += 1;
        }
        assert_eq!(count, 4);
    }

    #[tokio::test(start_paused = true)]
    async fn silence_is_noticed_within_six_seconds_of_the_last_byte_on_any_stream() {
        let ((near, _far), pulse) = (duplex(64), Pulse::new());
        let session = start(near, true, Arc::clone(&pulse));
        for _ in 0..100 {
            sleep(3 * HEARTBEAT).await;
            pulse.hear();
        }
        let last_byte = Instant::now();
        assert!(session.await.unwrap().contains("silent"));
        assert!((SILENCE_LIMIT..Duration::from_secs(6)).contains(&last_byte.elapsed()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_that_was_itself_stalled_reads_before_it_blames_its_peer() {
        let (near, mut far) = duplex(64);
        let session = start(near, true, Pulse::new());
        sleep(HEARTBEAT).await;
        tokio::time::advance(HOUR).await;
        sleep(HEARTBEAT / 2).await;
        far.write_all(&[0; 4]).await.unwrap();
        sleep(2 * HEARTBEAT).await;
        assert!(!session.is_finished());
    }

    #[tokio::test(start_paused = true)]
    async fn an_oversized_frame_is_refused_from_its_length() {
        let (near, mut far) = duplex(64);
        far.write_all(&u32::MAX.to_be_bytes()).await.unwrap();
        let cause = start(near, true, Pulse::new()).await.unwrap();
        assert_eq!(cause, "it sent an oversized frame");
    }

    #[tokio::test(start_paused = true)]
    async fn a_frame_follows_its_length_and_a_heartbeat_is_four_zeros() {
        const FOLLOW: &[u8; 8] = b"\0\0\0\x04\x0a\x02\x20\x01";
        let ((near, mut far), follow) = (duplex(64), Frame::from_iter([Message::Follow(true)]));
        let ((events, mut reported), (sender, frames)) = (mpsc::channel(2), mpsc::channel(1));
        let session = Session {
            id: SessionId(1),
            opened_by_us: true,
            pulse: Pulse::new(),
            events,
        };
        tokio::spawn(session.run(near.compat(), frames));
        far.write_all(&[&[0; 4][..], FOLLOW].concat())
            .await
            .unwrap();
        let heard = reported.recv().await;
        assert!(matches!(heard, Some((_, Event::Frame(frame))) if frame == follow));

        sender.send(follow).await.unwrap();
        let mut written = [9; 12];
        far.read_exact(&mut written).await.unwrap();
        assert_eq!(written[..], [FOLLOW, &[0; 4][..]].concat());
    }
}
