//! Whose requests a worker's engines take.

use std::collections::BTreeSet;

use crate::message::Denial;

/// A worker's rule. Wallets are in base58.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AccessPolicy {
    /// Everyone's.
    #[default]
    Any,
    /// Only those of this wallet, the operator's.
    Own(String),
    /// Only those of these wallets.
    Whitelist(BTreeSet<String>),
    /// Those of any other wallet. A caller with none is refused too.
    Blacklist(BTreeSet<String>),
}

impl AccessPolicy {
    /// Whether it serves a node that asks for itself, with this wallet or none.
    pub fn admits(&self, wallet: Option<&str>) -> bool {
        self.judge(wallet.as_slice()).is_ok()
    }

    /// `wallets` are those that stand behind a request, the client's before its dispatcher's.
    pub(crate) fn judge(&self, wallets: &[&str]) -> Result<(), Denial> {
        let caller = wallets.first().copied();
        match self {
            Self::Own(own) if caller != Some(own) => Err(Denial::NotOwn),
            Self::Whitelist(list) if !caller.is_some_and(|it| list.contains(it)) => {
                Err(Denial::NotListed)
            }
            Self::Blacklist(_) if caller.is_none() => Err(Denial::NoWallet),
            Self::Blacklist(list) if wallets.iter().any(|it| list.contains(*it)) => {
                Err(Denial::Blacklisted)
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_wallet_is_the_caller_and_no_wallet_passes_only_any() {
        let list = || BTreeSet::from(["a".to_owned()]);
        let own = AccessPolicy::Own("a".into());
        let (white, black) = (
            AccessPolicy::Whitelist(list()),
            AccessPolicy::Blacklist(list()),
        );
        for (wallets, expected) in [
            (&[][..], [false, false, false]),
            (&["a"], [true, true, false]),
            (&["b"], [false, false, true]),
            (&["a", "b"], [true, true, false]),
            (&["b", "a"], [false, false, false]),
        ] {
            let admitted = [&own, &white, &black].map(|policy| policy.judge(wallets).is_ok());
            assert_eq!(admitted, expected, "{wallets:?}");
            assert_eq!(AccessPolicy::Any.judge(wallets), Ok(()));
        }
    }
}
