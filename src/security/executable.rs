//! An executable that carries its own signature.
//!
//! The signature is appended, where a loader does not look: the attestation as JSON, its length as
//! a big-endian `u16`, and [`MARK`]. The digest covers every byte before that.

use std::fs::File;
use std::hint::black_box;
use std::io::Read;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use otela_controlplane::BuildAttestation;
use sha2::{Digest, Sha256};

const MARK: &[u8; 16] = b"\notela-signed/1\n";
/// Where in the mark its format's version stands.
const VERSION_AT: usize = MARK.len() - 2;
const FOOTER_BYTES: usize = size_of::<u16>() + MARK.len();

/// Lets a signer read the version and the commit without running the executable.
static STAMP: &str = concat!(
    "\0otela-stamp/1\0",
    env!("CARGO_PKG_VERSION"),
    "\0",
    env!("OTELA_COMMIT"),
    "\0"
);
const STAMP_LABEL_BYTES: usize = 15;

pub(super) struct Executable {
    file: File,
    /// Without the signature.
    length: u64,
    signature: Option<Vec<u8>>,
}

/// A signature that holds for the file that carries it.
pub(super) struct Signed {
    pub(super) attestation: BuildAttestation,
    pub(super) signer: [u8; 32],
    pub(super) digest: [u8; 32],
}

impl Executable {
    pub(super) fn new(file: File) -> Result<Self> {
        let (mut length, mut signature) = (file.metadata()?.len(), None);
        let mut footer = [0; FOOTER_BYTES];
        if let Some(at) = length.checked_sub(FOOTER_BYTES as u64) {
            file.read_exact_at(&mut footer, at)?;
            let [high, low, mark @ ..] = footer;
            ensure!(
                mark == *MARK || mark[..VERSION_AT] != MARK[..VERSION_AT],
                "its signature's version is {}, and this release reads {}",
                mark[VERSION_AT].escape_ascii(),
                MARK[VERSION_AT].escape_ascii()
            );
            let size = u16::from_be_bytes([high, low]);
            if let Some(start) = at.checked_sub(size.into()).filter(|_| mark == *MARK) {
                file.read_exact_at(signature.insert(vec![0; size.into()]), start)?;
                length = start;
            }
        }
        Ok(Self {
            file,
            length,
            signature,
        })
    }

    /// `None` if it carries no signature.
    pub(super) fn verify(self) -> Result<Option<Signed>> {
        let Some(signature) = self.signature else {
            return Ok(None);
        };
        let attestation: BuildAttestation = serde_json::from_slice(&signature).unwrap_or_default();
        let (signer, digest) = attestation.verify().context("its signature is damaged")?;
        let (mut content, mut hash) = (self.file.take(self.length), Sha256::new());
        let mut piece = vec![0; 1 << 16];
        while let count @ 1.. = content.read(&mut piece)? {
            hash.update(&piece[..count]);
        }
        ensure!(
            hash.finalize() == digest,
            "it was changed after signing, or its signature is another file's"
        );
        Ok(Some(Signed {
            attestation,
            signer,
            digest,
        }))
    }

    /// The bytes of the file with a signature by this key, in place of any that it had.
    pub(super) fn signed_by(self, secret_key: &[u8; 32]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.take(self.length).read_to_end(&mut bytes)?;
        let (version, commit) = stamp(&bytes).context("it is not an otela executable")?;
        let digest = Sha256::digest(&bytes).into();
        let attestation = BuildAttestation::sign(secret_key, &digest, version, commit);
        let json = serde_json::to_vec(&attestation)?;
        let size = u16::try_from(json.len())?.to_be_bytes();
        bytes.extend([&json, &size[..], MARK].concat());
        Ok(bytes)
    }
}

/// The version and the commit that an executable was built with.
fn stamp(bytes: &[u8]) -> Option<(&str, &str)> {
    // Cut from the stamp at run time, so that the label occurs only once in the executable.
    let label = &black_box(STAMP).as_bytes()[..STAMP_LABEL_BYTES];
    let rest = &bytes[memchr::memmem::find(bytes, label)? + label.len()..];
    let mut fields = rest[..rest.len().min(256)].split(|byte| *byte == 0);
    let mut next = || str::from_utf8(fields.next()?).ok();
    Some((next()?, next()?))
}

/// The signature of the running executable, even if its path now names another file.
pub(super) fn own_attestation() -> Result<Option<BuildAttestation>> {
    let verify = || Executable::new(File::open("/proc/self/exe")?)?.verify();
    let signed = verify().context("its executable")?;
    Ok(signed.map(|signed| signed.attestation))
}
