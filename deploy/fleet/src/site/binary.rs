//! The `otela` binary: checked here, then copied to the cluster if it differs.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::time::SystemTime;

use super::Site;
use crate::config::{Arch, Cluster};
use crate::digest;
use crate::error::{Error, Result};
use crate::output::progress;

const ELF_MACHINE: std::ops::Range<usize> = 18..20;

#[derive(Clone, Debug)]
pub(crate) struct Binary {
    path: PathBuf,
    length: u64,
    modified: Option<SystemTime>,
    checksum: String,
}

impl Binary {
    /// Reads the cluster's local binary, and refuses one that cannot run there.
    /// `known` saves hashing a file that has not changed.
    pub(crate) fn open(cluster: &Cluster, known: Option<&Self>) -> Result<Self> {
        let path = cluster.local_binary.clone();
        let refuse = |problem: String| {
            let (name, path, arch) = (&cluster.name, cluster.local_binary.display(), cluster.arch);
            Error::Usage(format!(
                "{name}: `binary.local_path` ({path}) {problem}; \
                 point it at an otela built for Linux on {arch}"
            ))
        };
        let unreadable = |cause| refuse(format!("cannot be read: {cause}"));
        let mut file = File::open(&path).map_err(unreadable)?;
        let mut header = Vec::new();
        ((&file).take(64).read_to_end(&mut header)).map_err(unreadable)?;
        check_header(&header, cluster.arch).map_err(refuse)?;
        let metadata = file.metadata().map_err(unreadable)?;
        let (length, modified) = (metadata.len(), metadata.modified().ok());
        let is_same =
            |old: &&Self| (&old.path, old.length, old.modified) == (&path, length, modified);
        let checksum = match known.filter(is_same) {
            Some(known) => known.checksum.clone(),
            None => (file.rewind().and_then(|()| digest::of_stream(file))).map_err(unreadable)?,
        };
        Ok(Self {
            path,
            length,
            modified,
            checksum,
        })
    }

    /// Enough of the checksum to tell releases apart in a job's comment.
    pub(crate) fn id(&self) -> &str {
        &self.checksum[..12]
    }
}

fn check_header(header: &[u8], wanted: Arch) -> std::result::Result<(), String> {
    // A wrapper script runs anywhere.
    if header.starts_with(b"#!") {
        return Ok(());
    }
    let found = match header.get(ELF_MACHINE) {
        _ if !header.starts_with(b"\x7fELF") => return Err("is not a Linux program".into()),
        Some([0x3e, 0]) => Arch::Amd64,
        Some([0xb7, 0]) => Arch::Arm64,
        _ => return Err("is for an unsupported architecture".into()),
    };
    if found != wanted {
        return Err(format!("is for {found}, but `arch` is {wanted}"));
    }
    Ok(())
}

impl Site {
    /// Whether the login node can run the cluster's binary. Compute nodes may be of another kind,
    /// which is an error only when the relay has to run here.
    pub(crate) fn check_arch(&mut self, cluster: &Cluster) -> Result<bool> {
        let machine = self.run("uname -m")?;
        let matches = Arch::parse(&machine) == Some(cluster.arch);
        if !matches && cluster.relay.is_some() {
            let (host, arch) = (&cluster.host, cluster.arch);
            let cause = format!("{host} is {machine}, but `arch` is {arch}; correct `arch`");
            return Err(Error::Failed(cause));
        }
        Ok(matches)
    }

    pub(super) fn sync_binary(&mut self, cluster: &Cluster, binary: &Binary) -> Result<()> {
        let runs_here = self.check_arch(cluster)?;
        let remote = cluster.remote_binary.word();
        if self.run(&format!("checksum_of {remote}"))? == binary.checksum {
            return Ok(());
        }
        let (name, length) = (&self.name, binary.length);
        progress(
            name,
            format!("uploading the binary ({} MB)", length.div_ceil(1_000_000)),
        );
        let file = File::open(&binary.path).map_err(Error::io(&binary.path))?;
        let script = format!("install_binary {remote} {} {runs_here}", binary.checksum);
        let mut shown = std::time::Instant::now();
        let show = |sent: u64| {
            if shown.elapsed().as_secs() >= 5 {
                shown = std::time::Instant::now();
                progress(name, format!("uploaded {}%", 100.min(sent * 100 / length)));
            }
        };
        self.session.upload(&script, (file, length), show).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_linux_program_for_the_clusters_architecture_is_accepted() {
        let elf = |machine| [b"\x7fELF".as_slice(), &[0; 14], &[machine, 0]].concat();
        assert_eq!(check_header(&elf(0x3e), Arch::Amd64), Ok(()));
        assert_eq!(check_header(&elf(0xb7), Arch::Arm64), Ok(()));
        let refusal = check_header(&elf(0x3e), Arch::Arm64).unwrap_err();
        assert_eq!(refusal, "is for amd64, but `arch` is arm64");
        let mach_o = b"\xcf\xfa\xed\xfe\x0c\0\0\x01";
        for header in [&elf(0x15)[..], mach_o, b"\x7fELF", b""] {
            assert!(check_header(header, Arch::Arm64).is_err());
        }
    }
}
