//! The short signed message that publishes, renews or ends a record.

use std::time::Duration;

use libp2p::PeerId;
use libp2p::identity::{Keypair, PublicKey};

use super::record::Digest;

/// How long a version is listed, and how long it is refused after that.
pub(crate) const LEASE: Duration = Duration::from_secs(60);
/// A renewal can be lost without the record lapsing.
pub(super) const RENEWAL: Duration = Duration::from_secs(20);

/// Keeps a signature made for any other purpose from passing as a lease.
const SIGNING_CONTEXT: &[u8] = b"otela-record/1\0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Lease {
    pub(super) author: PeerId,
    /// Counts publications. It never comes from a clock.
    pub(super) version: u64,
    /// Random for each process.
    pub(super) incarnation: u64,
    pub(super) left: bool,
    pub(super) digest: Digest,
    pub(super) signature: Vec<u8>,
}

impl Lease {
    /// Of two leases by one author, the higher rank wins on every node.
    pub(super) fn rank(&self) -> (u64, u64) {
        (self.version, self.incarnation)
    }

    pub(super) fn sign(&mut self, keypair: &Keypair) {
        // A key that cannot sign cannot finish a handshake either, so nobody sees the result.
        self.signature = keypair.sign(&self.signed_bytes()).unwrap_or_default();
    }

    pub(super) fn is_signed_by(&self, key: &PublicKey) -> bool {
        key.verify(&self.signed_bytes(), &self.signature)
    }

    fn signed_bytes(&self) -> Vec<u8> {
        [
            SIGNING_CONTEXT,
            &self.version.to_be_bytes(),
            &self.incarnation.to_be_bytes(),
            &[u8::from(self.left)],
            &self.digest,
            &self.author.to_bytes(),
        ]
        .concat()
    }
}
