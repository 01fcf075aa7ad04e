//! A running `otela sim-engine`, which serves the model `m`.

use std::process::Command;

use super::Process;

pub(crate) struct Sim {
    _process: Process,
    pub(crate) port: u16,
}

impl Sim {
    pub(crate) const INSTANT: &str = "--prefill-rate 0 --decode-rate 0";

    pub(crate) fn start(flags: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_otela"));
        command.args(["sim-engine", "--port=0", "--model=m"]);
        let mut process = Process::spawn("sim-engine", command.args(flags.split_whitespace()));
        Self {
            port: process.wait_for_addr("listening on http://").port(),
            _process: process,
        }
    }
}
