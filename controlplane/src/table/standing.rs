//! What the attestations in a record are worth to this node.

use std::collections::HashMap;
use std::sync::Arc;

use libp2p::PeerId;

use super::record::Record;
use super::rows::Known;
use crate::security::{self, Security};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Standing {
    /// If not, the node is treated as if it did not exist.
    pub(crate) admitted: bool,
    /// 0: no wallet vouches for it. 1: some wallet does. 2: a trusted one does.
    pub(crate) trust: u8,
}

/// Checks each record's signatures once, and not at every refresh.
pub(crate) struct Standings {
    security: Security,
    judged: HashMap<PeerId, (Arc<Record>, Standing)>,
}

impl Standings {
    pub(crate) fn new(security: &Security) -> Self {
        let mut security = security.clone();
        let own_wallet = security.wallet.as_ref().map(security::public_key);
        security.trusted_wallets.extend(own_wallet);
        let judged = HashMap::new();
        Self { security, judged }
    }

    pub(crate) fn of(&mut self, node: &Known) -> Standing {
        let record = &node.record;
        if let Some((judged, standing)) = self.judged.get(&node.id)
            && Arc::ptr_eq(judged, record)
        {
            return *standing;
        }
        let security = &self.security;
        let attestation = record.identity_attestation.as_ref();
        let standing = Standing {
            admitted: (security.check_build(record.build_attestation.as_ref())).is_ok(),
            trust: match attestation.and_then(|it| it.verify(node.id)) {
                None => 0,
                Some(wallet) if security.trusted_wallets.contains(&wallet) => 2,
                Some(_) => 1,
            },
        };
        self.judged.insert(node.id, (Arc::clone(record), standing));
        standing
    }

    /// Forgets the records that nothing else holds any more.
    pub(crate) fn sweep(&mut self) {
        (self.judged).retain(|_, (record, _)| Arc::strong_count(record) > 1);
    }
}
