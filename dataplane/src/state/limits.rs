//! Bounds on requests.

use std::time::Duration;

/// Bounds on what a request may cost.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// One request body, before and after decoding.
    pub max_request_bytes: usize,
    /// All the bodies that the node holds.
    pub max_buffered_bytes: usize,
    /// One request header. Values above [`Limits::MAX_HEADER_BYTES`] act as that.
    pub max_header_bytes: usize,
    /// From the first byte of a request header to its last.
    pub header_timeout: Duration,
    /// Silence in a request body. A body must also average 1 KiB a second beyond this allowance.
    pub body_timeout: Duration,
    /// An idle client connection.
    pub keep_alive_timeout: Duration,
    /// From sending a request to the start of its reply.
    pub first_byte_timeout: Duration,
    /// Silence in a reply, or a client that takes none of it.
    pub stream_idle_timeout: Duration,
}

impl Limits {
    /// The largest useful `max_header_bytes`: a header must fit in one link frame.
    pub const MAX_HEADER_BYTES: usize = 1 << 20;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_request_bytes: 128 << 20,
            max_buffered_bytes: 1 << 30,
            max_header_bytes: 64 << 10,
            header_timeout: Duration::from_secs(30),
            body_timeout: Duration::from_secs(30),
            keep_alive_timeout: Duration::from_secs(120),
            first_byte_timeout: Duration::from_secs(3600),
            stream_idle_timeout: Duration::from_secs(600),
        }
    }
}
