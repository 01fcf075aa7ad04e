//! Runs a crate's fuzz targets: over their seeds in `cargo test`, and under libFuzzer in `fuzz/run`.
//!
//! Each crate with targets includes this file in a module that lists them as `TARGETS`.

#![allow(unexpected_cfgs, reason = "only fuzz/run sets `fuzzing`")]

use super::TARGETS;

pub(crate) struct Target {
    pub(crate) name: &'static str,
    /// Panics at a finding. Returns whether the parser accepted the input.
    pub(crate) check: fn(&[u8]) -> bool,
    /// Inputs that the parser accepts.
    pub(crate) seeds: fn() -> Vec<Vec<u8>>,
    /// What the fuzzer should try inserting, separated by `~`.
    pub(crate) words: &'static str,
}

#[test]
fn every_target_accepts_its_seeds_and_survives_their_damage() {
    let mut random = fastrand::Rng::with_seed(8092);
    for target in TARGETS {
        let words: Vec<_> = target.words.split('~').collect();
        for (index, seed) in (target.seeds)().into_iter().enumerate() {
            assert!((target.check)(&seed), "{}: seed {index}", target.name);
            for _ in 0..64 {
                let (before, after) = seed.split_at(random.usize(..=seed.len()));
                let word = words[random.usize(..words.len())].as_bytes();
                let after = &after[random.usize(..=after.len().min(word.len()))..];
                (target.check)(before);
                (target.check)(&[before, word, after].concat());
            }
        }
    }
}

#[cfg(fuzzing)]
mod libfuzzer {
    use std::path::PathBuf;
    use std::sync::LazyLock;
    use std::{env, fs, slice};

    use super::{TARGETS, Target};

    static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
        let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a target");
        let target = TARGETS.iter().find(|target| target.name == name);
        target.expect("FUZZ_TARGET names a target of this crate")
    });

    /// Writes the seeds and the dictionary, which libFuzzer reads next.
    #[unsafe(export_name = "LLVMFuzzerInitialize")]
    extern "C" fn initialize(_count: *mut i32, _arguments: *mut *mut *mut u8) -> i32 {
        if let Some(folder) = env::var_os("FUZZ_FOLDER").map(PathBuf::from) {
            for (index, seed) in (CHOSEN.seeds)().iter().enumerate() {
                fs::write(folder.join(format!("corpus/seed-{index}")), seed).unwrap();
            }
            let escaped =
                |word: &str| String::from_iter(word.bytes().map(|b| format!("\\x{b:02x}")));
            let lines = CHOSEN
                .words
                .split('~')
                .map(|word| format!("\"{}\"\n", escaped(word)));
            fs::write(folder.join("words"), String::from_iter(lines)).unwrap();
        }
        0
    }

    /// A panic cannot leave this function, so it aborts, and libFuzzer saves the input.
    #[unsafe(export_name = "LLVMFuzzerTestOneInput")]
    unsafe extern "C" fn test_one(data: *const u8, size: usize) -> i32 {
        // SAFETY: libFuzzer lends `size` bytes for the call, at a pointer that is never null.
        (CHOSEN.check)(unsafe { slice::from_raw_parts(data, size) });
        0
    }
}
