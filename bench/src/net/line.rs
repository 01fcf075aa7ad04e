//! When each packet arrives at the other end of a path, if it does. Pure.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use crate::system;
use crate::table::figure;

/// So that a short path still takes a sender's burst.
const SMALLEST_QUEUE: Duration = Duration::from_millis(20);

/// What a path does to packets, the same in both directions.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub(crate) round_trip: Duration,
    /// The chance that a packet is lost.
    pub(crate) loss: f64,
    pub(crate) bits_a_second: f64,
    /// The kernel's name of the congestion control that TCP starts with at both ends.
    pub(crate) congestion: String,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (time, percent) = (self.round_trip, figure(100.0 * self.loss));
        let (mbit, congestion) = (self.bits_a_second / 1e6, &self.congestion);
        write!(
            f,
            "{time:?} there and back, {mbit} Mbit/s, {percent}% loss each way, {congestion}"
        )
    }
}

/// The flags of a command that can run with or without the path.
#[derive(Debug, clap::Args)]
pub(crate) struct Distance {
    /// Put the heads this far from the workers, there and back; needs root or user namespaces
    #[arg(long, value_name = "TIME", value_parser = round_trip)]
    rtt: Option<Duration>,
    /// The packets that are lost on that path, in each direction
    #[arg(long, value_name = "PERCENT", default_value = "0%", value_parser = share, requires = "rtt")]
    loss: f64,
    /// Its rate in each direction
    #[arg(long, value_name = "RATE", default_value = "1Gbit", value_parser = bandwidth, requires = "rtt")]
    bandwidth: f64,
    /// TCP's congestion control at both its ends, such as cubic or bbr
    #[arg(long, value_name = "NAME", default_value = "cubic", requires = "rtt")]
    congestion: String,
}

impl Distance {
    pub(crate) fn shape(&self) -> Option<Shape> {
        Some(Shape {
            round_trip: self.rtt?,
            loss: self.loss,
            bits_a_second: self.bandwidth,
            congestion: self.congestion.clone(),
        })
    }
}

/// One direction: a queue that holds a round trip's worth, a wire of fixed rate, and then the distance.
pub(super) struct Line {
    delay: Duration,
    longest_wait: Duration,
    bits_a_second: f64,
    /// When the wire has sent all that is queued.
    free_at: Instant,
    under_way: VecDeque<(Instant, Vec<u8>)>,
}

impl Line {
    pub(super) fn new(shape: &Shape, now: Instant) -> Self {
        Self {
            delay: shape.round_trip / 2,
            longest_wait: shape.round_trip.max(SMALLEST_QUEUE),
            bits_a_second: shape.bits_a_second,
            free_at: now,
            under_way: VecDeque::new(),
        }
    }

    /// `false` if the queue is full, and the packet dropped.
    pub(super) fn handle_packet(&mut self, packet: &[u8], now: Instant) -> bool {
        let start = self.free_at.max(now);
        if start - now > self.longest_wait {
            return false;
        }
        let sending = 8.0 * packet.len() as f64 / self.bits_a_second;
        self.free_at = start + Duration::from_secs_f64(sending);
        (self.under_way).push_back((self.free_at + self.delay, packet.to_vec()));
        true
    }

    pub(super) fn next_arrival(&self) -> Option<Instant> {
        self.under_way.front().map(|(due, _)| *due)
    }

    /// A packet that has arrived by `now`, and when it did.
    pub(super) fn poll_arrived(&mut self, now: Instant) -> Option<(Instant, Vec<u8>)> {
        self.next_arrival().filter(|due| *due <= now)?;
        self.under_way.pop_front()
    }
}

/// Reads `80ms` on the command line.
pub(crate) fn round_trip(text: &str) -> Result<Duration, &'static str> {
    let time = system::duration(text).ok();
    time.filter(|time| *time <= Duration::from_secs(1))
        .ok_or("expected a time above zero and up to 1s, such as 80ms")
}

/// Reads `1%`. A bare number could mean either a share or a percentage, so only 0 may be one.
pub(crate) fn share(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').or((text == "0").then_some(text));
    let percent = number.and_then(|number| number.parse::<f64>().ok());
    let percent = percent.filter(|percent| (0.0..=50.0).contains(percent));
    Ok(percent.ok_or("expected 0% to 50%, such as 1% or 0.1%")? / 100.0)
}

/// Reads `100Mbit` or `1Gbit`, as bits a second.
pub(crate) fn bandwidth(text: &str) -> Result<f64, &'static str> {
    let text = text.to_ascii_lowercase();
    let scaled =
        |(unit, bits): (&str, f64)| Some(bits * text.strip_suffix(unit)?.parse::<f64>().ok()?);
    let bits = [("mbit", 1e6), ("gbit", 1e9)].into_iter().find_map(scaled);
    bits.filter(|bits| (1e6..=1e10).contains(bits))
        .ok_or("expected 1Mbit to 10Gbit, such as 100Mbit")
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn a_burst_is_paced_delayed_and_cut_off_at_a_round_trip_of_queue() {
        let shape = Shape {
            round_trip: 80 * MS,
            loss: 0.0,
            bits_a_second: 8e6,
            congestion: String::new(),
        };
        let start = Instant::now();
        let mut line = Line::new(&shape, start);
        // Each takes a millisecond on the wire.
        let taken = (0..200).filter(|&number| line.handle_packet(&[number; 1000], start));
        assert_eq!(taken.count(), 81);
        assert_eq!(line.poll_arrived(start + 40 * MS), None);
        for number in 0..81 {
            let due = start + (41 + u32::from(number)) * MS;
            assert_eq!(line.poll_arrived(due), Some((due, vec![number; 1000])));
        }

        // An idle wire saves up nothing.
        let later = start + 1000 * MS;
        assert!(line.handle_packet(&[0; 1000], later));
        assert_eq!(line.next_arrival(), Some(later + 41 * MS));
    }

    #[test]
    fn figures_need_their_units() {
        assert_eq!(["1%", "0", "0%"].map(share), [Ok(0.01), Ok(0.0), Ok(0.0)]);
        assert_eq!(["1Gbit", "2.5mbit"].map(bandwidth), [Ok(1e9), Ok(2.5e6)]);
        for wrong in [
            "1", "0.01", "-1%", "100%", "nan%", "0Mbit", "infGbit", "80", "",
        ] {
            let results = [share(wrong).is_ok(), bandwidth(wrong).is_ok()];
            assert_eq!(results, [false; 2], "{wrong}");
        }
        assert!(round_trip("80").is_err() && round_trip("80ms") == Ok(80 * MS));
    }
}
