//! One thread's copy of what `security.auth_url` has said about tokens.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use otela_common::tenants::{Key, KeyTerms};
use otela_common::{Call, DataSide, TokenCheck, Verdict};
use sha2::{Digest as _, Sha256};

use super::keys::Digest;
use crate::message::Refusal;
use crate::rt::{self, Socket};

const MAX_REMEMBERED: usize = 16_384;
const MAX_TOKEN_BYTES: usize = 8 << 10;
/// Longer than the control plane gives the service.
const PATIENCE: Duration = Duration::from_secs(8);

/// Only accepted tokens are kept, so that a stranger cannot push them out.
#[derive(Default)]
pub(crate) struct Verified(RefCell<HashMap<Digest, (Arc<Key>, Instant)>>);

impl Verified {
    /// Waits only for a token that this thread has not seen accepted lately. `secret` keeps its
    /// cache scope from being guessed from its ID.
    pub(crate) async fn check(
        &self,
        control: &DataSide,
        token: &[u8],
        secret: &Digest,
    ) -> Result<Arc<Key>, Refusal> {
        let digest: Digest = Sha256::digest(token).into();
        let known = self.0.borrow().get(&digest).cloned();
        let key = match known.filter(|(_, until)| *until > Instant::now()) {
            Some((key, _)) => key,
            None => {
                let (key, until) = ask(control, token, secret).await?;
                let mut known = self.0.borrow_mut();
                if known.len() >= MAX_REMEMBERED {
                    known.clear();
                }
                known.insert(digest, (Arc::clone(&key), until));
                key
            }
        };
        Ok(key)
    }
}

async fn ask(
    control: &DataSide,
    token: &[u8],
    secret: &Digest,
) -> Result<(Arc<Key>, Instant), Refusal> {
    let token = str::from_utf8(token)
        .ok()
        .filter(|it| it.len() <= MAX_TOKEN_BYTES);
    let token = token.ok_or_else(Refusal::bad_token)?.to_owned();
    let (ours, done) = UnixStream::pair().map_err(|_| Refusal::unverifiable())?;
    let mut ours = Socket::adopt(ours).map_err(|_| Refusal::unverifiable())?;
    let verdict = Arc::default();
    let check = TokenCheck {
        token,
        verdict: Arc::clone(&verdict),
        done,
    };
    control.call(Call::CheckToken(check));
    rt::unless(rt::sleep(PATIENCE), ours.fill()).await;
    match verdict.get().cloned().ok_or_else(Refusal::unverifiable)? {
        Verdict::Refused => Err(Refusal::bad_token()),
        Verdict::Accepted { id, wallet, until } => {
            let terms = KeyTerms {
                name: id.clone(),
                cache_salt: format!("{secret:?} {id}"),
                id,
                wallet,
                ..KeyTerms::default()
            };
            Ok((Arc::new(Key::unlisted(terms)), until))
        }
    }
}
