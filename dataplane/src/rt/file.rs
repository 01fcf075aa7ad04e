//! Reads the small files that settings name: certificates, keys and policy modules.

use std::path::Path;
use std::{fs, io};

pub(crate) fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for its writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    otela_common::read_up_to(1, path)
}
