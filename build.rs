//! Records the commit and the time of the build, for `otela version`.

use std::env;
use std::path::Path;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

fn git(arguments: &[&str]) -> Option<String> {
    // An unpacked tarball may lie inside some other project's repository.
    Path::new(".git").exists().then_some(())?;
    let output = Command::new("git").args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=SOURCE_DATE_EPOCH");
    // HEAD's log grows whenever HEAD moves, whichever branch it is on.
    let log = git(&["rev-parse", "--git-path", "logs/HEAD"]);
    if let Some(log) = log.filter(|log| Path::new(log).exists()) {
        println!("cargo::rerun-if-changed={log}");
    }

    let commit = git(&["rev-parse", "--short", "HEAD"]).unwrap_or("unknown".to_owned());
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let fixed = env::var("SOURCE_DATE_EPOCH").ok();
    let built = fixed.and_then(|seconds| seconds.parse().ok());
    let built = built.unwrap_or(now.map_or(0, |since| since.as_secs()));
    println!("cargo::rustc-env=OTELA_COMMIT={commit}");
    println!("cargo::rustc-env=OTELA_BUILT={built}");
}
