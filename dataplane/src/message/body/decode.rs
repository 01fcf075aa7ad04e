//! Undoes a request's `Content-Encoding`, which engines do not do themselves.

use std::hash::Hash;
use std::io::{self, Read};
use std::sync::Arc;

use super::budget::{Budget, Charge};
use super::{Body, BodyError};
use crate::rt;

/// Bytes read or produced between two pauses: about a millisecond of work.
const SLICE_BYTES: usize = 256 << 10;
/// RFC 9659 limits zstd's window in HTTP to 8 MiB, which bounds the decoder's own memory.
pub(crate) const ZSTD_WINDOW_LOG: u32 = 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coding {
    Gzip,
    Zstd,
}

impl Coding {
    /// Reads a `Content-Encoding` value. `None` means that the body is not encoded.
    pub(crate) fn parse(header: &[u8]) -> Result<Option<Self>, BodyError> {
        let header = String::from_utf8_lossy(header).to_ascii_lowercase();
        let names = header.split(',').map(str::trim);
        let names: Vec<_> = names.filter(|n| !matches!(*n, "" | "identity")).collect();
        match names[..] {
            [] => Ok(None),
            ["gzip" | "x-gzip"] => Ok(Some(Self::Gzip)),
            ["zstd"] => Ok(Some(Self::Zstd)),
            _ => Err(BodyError::UnknownCoding(header)),
        }
    }
}

/// Decodes a body of `client` in slices, and pauses between them so that other streams keep flowing.
pub(crate) async fn decode(
    coding: Coding,
    encoded: &[u8],
    client: impl Hash,
    limit: usize,
    budget: &Arc<Budget>,
) -> Result<Body, BodyError> {
    let mut body = Body::of(client, None, budget);
    let corrupt = |error: io::Error| BodyError::Corrupt(error.to_string());
    let source = Sliced {
        rest: encoded,
        until_pause: SLICE_BYTES,
    };
    let mut decoder: Box<dyn Read + '_> = match coding {
        Coding::Gzip => Box::new(flate2::read::MultiGzDecoder::new(source)),
        Coding::Zstd => {
            let mut decoder = zstd::Decoder::new(source).map_err(corrupt)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG).map_err(corrupt)?;
            Box::new(decoder)
        }
    };
    // zstd keeps a copy of its latest output.
    let mut window = Charge::default();
    loop {
        let slice = &mut decoder.by_ref().take(SLICE_BYTES as u64);
        let copied = io::copy(slice, &mut body.bytes);
        body.settle_fairly(limit, budget).await?;
        match copied {
            Ok(count) if count < SLICE_BYTES as u64 => return Ok(body),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(corrupt(error)),
            _ => rt::pause().await,
        }
        let kept = body.len().min(1 << ZSTD_WINDOW_LOG);
        if coding == Coding::Zstd && !window.raise_within(kept, budget, budget.limit) {
            return Err(BodyError::OverBudget);
        }
        body.make_room(SLICE_BYTES, budget);
    }
}

/// Interrupts the decoder after each slice of input, since input need not produce any output.
struct Sliced<'a> {
    rest: &'a [u8],
    until_pause: usize,
}

impl Read for Sliced<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.until_pause == 0 {
            self.until_pause = SLICE_BYTES;
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let most = into.len().min(self.until_pause);
        let count = self.rest.read(&mut into[..most])?;
        self.until_pause -= count;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::gzip;

    fn encode(coding: Coding, plain: &[u8]) -> Vec<u8> {
        match coding {
            Coding::Zstd => zstd::encode_all(plain, 1).unwrap(),
            Coding::Gzip => gzip(plain),
        }
    }

    fn decoded(coding: Coding, encoded: &[u8], limit: usize) -> Result<Vec<u8>, BodyError> {
        let budget = Budget::new(usize::MAX, || {});
        let mut runtime = rt::Runtime::new(rt::Driver::Epoll).unwrap();
        let body = runtime.run(decode(coding, encoded, (), limit, &budget));
        body.unwrap().map(|body| body.to_vec())
    }

    #[test]
    fn bodies_of_many_slices_and_members_decode_whole_or_fail() {
        let mut random = fastrand::Rng::with_seed(1);
        let plain: Vec<u8> = (0..3 * SLICE_BYTES).map(|_| random.u8(..)).collect();
        for coding in [Coding::Gzip, Coding::Zstd] {
            let encoded = [encode(coding, &plain[..9]), encode(coding, &plain[9..])].concat();
            assert!(decoded(coding, &encoded, plain.len()).unwrap() == plain);

            let limit = plain.len() - 1;
            let refusal = decoded(coding, &encoded, limit).err();
            assert_eq!(refusal, Some(BodyError::TooLarge { limit }));

            let cut = decoded(coding, &encoded[..encoded.len() - 5], usize::MAX);
            assert!(matches!(cut, Err(BodyError::Corrupt(_))), "{coding:?}");
        }
    }

    #[test]
    fn one_known_coding_is_accepted() {
        assert_eq!(Coding::parse(b"GZip, identity"), Ok(Some(Coding::Gzip)));
        assert_eq!(Coding::parse(b"identity"), Ok(None));
        assert!(Coding::parse(b"br").is_err());
        assert!(Coding::parse(b"gzip, gzip").is_err());
    }
}
