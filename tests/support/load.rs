//! Clients that keep sending one request while a test disturbs the servers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use super::{Connection, Request, wait_until};

/// Each client stops at its first failure, so a broken server is not hammered.
pub(crate) struct Load {
    progress: Arc<Progress>,
    clients: Vec<JoinHandle<Result<(), String>>>,
}

#[derive(Default)]
struct Progress {
    answered: AtomicUsize,
    stop: AtomicBool,
}

impl Load {
    pub(crate) fn start(addr: SocketAddr, clients: usize, request: &Request) -> Self {
        let progress = Arc::<Progress>::default();
        let clients = (0..clients)
            .map(|_| {
                let (progress, request) = (progress.clone(), request.clone());
                thread::spawn(move || keep_sending(addr, &request, &progress))
            })
            .collect();
        Self { progress, clients }
    }

    /// Waits until `count` more requests have been answered, or one has failed.
    #[track_caller]
    pub(crate) fn wait_for_answers(&self, count: usize) {
        let goal = self.progress.answered.load(Relaxed) + count;
        wait_until("the load makes progress", || {
            self.progress.answered.load(Relaxed) >= goal || self.has_failed()
        });
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.clients.iter().any(JoinHandle::is_finished)
    }

    /// Stops, and checks that every request got a whole 200.
    #[track_caller]
    pub(crate) fn expect_no_failure(mut self) {
        self.progress.stop.store(true, Relaxed);
        let failures: Vec<_> = (self.clients.drain(..))
            .filter_map(|client| client.join().unwrap().err())
            .collect();
        assert!(failures.is_empty(), "requests failed: {failures:#?}");
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.progress.stop.store(true, Relaxed);
    }
}

fn keep_sending(addr: SocketAddr, request: &Request, progress: &Progress) -> Result<(), String> {
    let connect = || Connection::try_open(addr).map_err(|error| error.to_string());
    let mut connection = connect()?;
    while !progress.stop.load(Relaxed) {
        match connection.try_send(request) {
            Ok(response) if response.status == 200 => {
                progress.answered.fetch_add(1, Relaxed);
                if response.header("connection") == Some("close") {
                    connection = connect()?;
                }
            }
            failure => return Err(format!("{failure:?}")),
        }
    }
    Ok(())
}
