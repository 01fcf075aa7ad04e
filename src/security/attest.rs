//! `otela attest`: signs executables, so that nodes can refuse unofficial and altered builds.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use data_encoding::HEXLOWER;
use serde_json::json;

use super::executable::{Executable, Signed};
use super::{public_key, random_key};
use crate::files;
use crate::settings::Hex32;

/// Keeps a public key, or any other 32 bytes, from being taken for the secret key.
const KEY_LABEL: &str = "otela-build-key-";
const KEY_VERSION: &str = "1";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a signing key, and print its public key
    Keygen {
        /// The file to make, which holds the secret key
        #[arg(long, value_name = "KEY")]
        out: PathBuf,
    },
    /// Put a signature into an otela executable
    Sign {
        /// The file with the signing key, which keygen has made
        #[arg(long)]
        key: PathBuf,
        /// The executable, which is changed in place; strip it first
        binary: PathBuf,
    },
    /// Check that an executable is unchanged since this key signed it
    Verify {
        /// The public key that keygen printed
        #[arg(long, value_name = "HEX")]
        public_key: Hex32,
        /// The executable to check
        binary: PathBuf,
    },
}

pub(crate) fn run(command: Command) -> Result<()> {
    let line = match command {
        Command::Keygen { out } => keygen(&files::expand_tilde(&out))?,
        Command::Sign { key, binary } => {
            let key = read_key(&files::expand_tilde(&key))?;
            let signed = sign(&key, &binary).and_then(|()| verify(&public_key(&key), &binary));
            signed.with_context(|| format!("cannot sign {}", binary.display()))?
        }
        Command::Verify { public_key, binary } => {
            verify(&public_key.0, &binary).context(binary.display().to_string())?
        }
    };
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn keygen(path: &Path) -> Result<String> {
    let key = random_key()?;
    let text = format!("{KEY_LABEL}{KEY_VERSION}:{}\n", HEXLOWER.encode(&key));
    let is_new = files::create_private(path, text.as_bytes())?;
    ensure!(is_new, "{} exists, and was left as it is", path.display());
    Ok(HEXLOWER.encode(&public_key(&key)))
}

fn read_key(path: &Path) -> Result<[u8; 32]> {
    let name = path.display();
    let text = files::read_text(path)?.with_context(|| format!("{name} does not exist"))?;
    let labelled = text.trim().strip_prefix(KEY_LABEL);
    let (version, hex) = labelled
        .and_then(|it| it.split_once(':'))
        .unwrap_or_default();
    let key = match (version, hex.parse()) {
        (KEY_VERSION, Ok(Hex32(key))) => key,
        _ if version != KEY_VERSION && version.parse::<u32>().is_ok() => {
            bail!("{name}: its version is {version}, and this release reads {KEY_VERSION}")
        }
        _ => bail!("{name} is not a signing key; `otela attest keygen` makes one"),
    };
    files::warn_if_exposed(path);
    Ok(key)
}

/// Replaces the file in one step, so that it may be running, and is never left half written.
fn sign(key: &[u8; 32], path: &Path) -> Result<()> {
    let path = path.canonicalize()?;
    let bytes = Executable::new(File::open(&path)?)?.signed_by(key)?;
    let mut signed = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    signed.write_all(&bytes)?;
    let file = signed.as_file();
    file.set_permissions(path.metadata()?.permissions())?;
    file.sync_all()?;
    signed.persist(&path)?;
    Ok(())
}

/// Describes the build, if that key has signed it.
fn verify(public_key: &[u8; 32], path: &Path) -> Result<String> {
    let signed = Executable::new(File::open(path)?)?.verify()?;
    let Signed {
        attestation,
        signer,
        digest,
    } = signed.context("it is not signed")?;
    let (signer_hex, digest) = (HEXLOWER.encode(&signer), HEXLOWER.encode(&digest));
    ensure!(
        signer == *public_key,
        "it is signed by another key, {signer_hex}"
    );
    let fields = json!(attestation);
    let [version, commit] = ["version", "commit"].map(|it| fields[it].as_str().unwrap_or_default());
    Ok(format!(
        "Signed by {signer_hex}: version {version}, commit {commit}, sha256 {digest}"
    ))
}
