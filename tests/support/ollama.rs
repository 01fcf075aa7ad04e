//! Ollama with a small model, as `.ci/install/engines` leaves them.

use std::process::Command;

use tempfile::TempDir;

use super::{Process, free_port, installed};

/// An Ollama server with a home of its own.
pub(crate) struct Ollama {
    pub(crate) port: u16,
    server: Process,
    _home: TempDir,
}

impl Ollama {
    /// It lists the model as `NAME:latest`.
    pub(crate) fn serving(name: &str) -> Self {
        let (home, port) = (TempDir::new().unwrap(), free_port());
        let ollama = || {
            let mut command = Command::new(installed("ollama/bin/ollama"));
            command
                .env_clear()
                .env("HOME", home.path())
                .current_dir(&home);
            command.env("OLLAMA_HOST", format!("127.0.0.1:{port}"));
            command.env("OLLAMA_NO_CLOUD", "1");
            command
        };
        let mut server = Process::spawn("ollama", ollama().arg("serve"));
        server.wait_for_log("Listening on ");
        let model = installed("smollm2.gguf");
        let recipe = format!("FROM {model:?}\nPARAMETER num_ctx 512\nPARAMETER num_thread 1\n");
        std::fs::write(home.path().join("Modelfile"), recipe).unwrap();
        Process::run(ollama().args(["create", name]));
        Self {
            port,
            server,
            _home: home,
        }
    }
}

/// A server that is killed leaves its model's process running.
impl Drop for Ollama {
    fn drop(&mut self) {
        if self.server.is_running() {
            self.server.terminate();
            self.server.wait();
        }
    }
}
