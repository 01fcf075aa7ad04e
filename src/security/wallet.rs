//! `otela wallet`: the operator's key, which vouches for nodes. No chain is ever contacted.
//!
//! A wallet is a file in Solana's format: a JSON array of the secret key's and the public key's bytes.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{public_key, random_key};
use crate::files;
use crate::home::Home;
use crate::settings::{Account, Settings};

/// The length of 64 bytes in base58, at most.
const MAX_BASE58_CHARS: usize = 88;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a wallet in the config folder, and print its public key
    Create,
    /// Print the public key of each wallet in the config folder
    List,
    /// Copy a keypair file into the config folder, and print its public key
    Import {
        /// A JSON array of 64 bytes, as solana-keygen writes it, or the same bytes in base58
        file: PathBuf,
    },
}

pub(crate) fn run(home: &Home, command: Command) -> Result<()> {
    let accounts = match command {
        Command::Create => vec![create(home)?],
        Command::List => list(home)?,
        Command::Import { file } => vec![store(home, &read(&files::expand_tilde(&file))?)?],
    };
    let mut accounts = accounts.iter();
    Ok(accounts.try_for_each(|account| writeln!(io::stdout(), "{account}"))?)
}

pub(crate) fn create(home: &Home) -> Result<String> {
    store(home, &random_key()?)
}

pub(crate) fn list(home: &Home) -> Result<Vec<String>> {
    let folder = home.wallet_folder()?;
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    let mut accounts = Vec::new();
    for entry in entries {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str());
        match name.and_then(|name| name.strip_suffix(".json")) {
            Some(account) if account.parse::<Account>().is_ok() => {
                accounts.push(account.to_owned())
            }
            _ => tracing::warn!(
                "{} is not named after a public key; add a wallet with `otela wallet import FILE`",
                path.display()
            ),
        }
    }
    accounts.sort();
    Ok(accounts)
}

/// The secret key of the wallet that the settings choose, if they choose one.
pub(super) fn load(settings: &Settings, home: &Home) -> Result<Option<[u8; 32]>> {
    let wanted = settings.wallet_account.as_ref().map(|it| account(&it.0));
    let path = match (&settings.wallet_file, &wanted) {
        (Some(file), _) => files::expand_tilde(file),
        (None, Some(wanted)) => {
            let places = [file_of(home, wanted)?, home.opentela_wallet_file(wanted)?];
            let found = places.iter().find(|path| path.exists()).cloned();
            found.with_context(|| {
                format!(
                    "wallet.account: {} does not exist; add it with `otela wallet import FILE`, \
                     or name the file as account.wallet",
                    places[0].display()
                )
            })?
        }
        (None, None) => return Ok(None),
    };
    let key = read(&path)?;
    files::warn_if_exposed(&path);
    let found = account(&public_key(&key));
    if let Some(wanted) = wanted.filter(|wanted| *wanted != found) {
        let path = path.display();
        bail!("wallet.account is {wanted}, but {path} holds the key of {found}");
    }
    tracing::info!("Wallet {found} vouches for this node");
    Ok(Some(key))
}

pub(super) fn account(public_key: &[u8; 32]) -> String {
    bs58::encode(public_key).into_string()
}

fn file_of(home: &Home, account: &str) -> Result<PathBuf> {
    Ok(home.wallet_folder()?.join(format!("{account}.json")))
}

fn store(home: &Home, key: &[u8; 32]) -> Result<String> {
    let public = public_key(key);
    let (account, pair) = (account(&public), [*key, public].concat());
    let path = file_of(home, &account)?;
    files::create_private(&path, &serde_json::to_vec(&pair)?)?;
    // One that was there already is kept, so it must be sound.
    ensure!(read(&path)? == *key, "{} holds another key", path.display());
    Ok(account)
}

fn read(path: &Path) -> Result<[u8; 32]> {
    let name = path.display();
    let text = files::read_text(path)?.with_context(|| format!("{name} does not exist"))?;
    parse(text.trim()).with_context(|| format!("{name} is not a wallet"))
}

/// Errors never quote the text, which is secret.
fn parse(text: &str) -> Result<[u8; 32]> {
    let bytes = match text.len() {
        _ if text.starts_with('[') => {
            let array = serde_json::from_str(&text.replace('\u{A0}', " "));
            Some(array.map_err(|error| {
                let (line, column) = (error.line(), error.column());
                anyhow!(
                    "line {line}, column {column}: a JSON array of numbers from 0 to 255 is needed"
                )
            })?)
        }
        0..=MAX_BASE58_CHARS => bs58::decode(text).into_vec().ok(),
        _ => None,
    };
    let bytes: Vec<u8> = bytes.unwrap_or_default();
    let ([secret, public], []) = bytes.as_chunks::<32>() else {
        bail!("it must hold 64 bytes, as a JSON array or in base58");
    };
    ensure!(
        public_key(secret) == *public,
        "its public key does not belong to its secret key"
    );
    Ok(*secret)
}

#[cfg(test)]
mod tests {
    use data_encoding::HEXLOWER;

    use super::*;

    /// The secret and public key of test 1 in RFC 8032.
    const PAIR: &[u8] = b"9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60\
                          d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";

    #[test]
    fn a_keypair_is_read_in_either_form_and_a_damaged_one_is_refused() {
        let mut pair = HEXLOWER.decode(PAIR).unwrap();
        for text in [format!("{pair:?}"), bs58::encode(&pair).into_string()] {
            assert_eq!(parse(&text).unwrap(), pair[..32]);
        }
        assert!(parse(&format!("{:?}", &pair[..32])).is_err());
        let error = parse("[1,\n\"2\"]").unwrap_err().to_string();
        assert!(error.starts_with("line 2, column 3: "), "{error}");
        pair[0] ^= 1;
        let error = parse(&format!("{pair:?}")).unwrap_err().to_string();
        assert!(error.contains("does not belong"), "{error}");
    }
}
