//! Notices at once that an engine has closed its port while it has requests. A vLLM that is stopped
//! can do so and end none of its streams, which heads move only when they know that it is gone.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::broadcast;
use tokio::time::sleep;

use super::continuing::is_wanted;
use super::probe::{Probe, Trouble};
use crate::node::Node;

const INTERVAL: Duration = Duration::from_secs(1);

/// Has the engine at `index` checked, by sending its service's name to `doubts`.
pub(super) async fn watch(node: Node, index: usize, doubts: broadcast::Sender<String>) {
    loop {
        sleep(INTERVAL).await;
        let is_busy = (node.side.snapshot().local.iter()).any(|it| it.running.load(Relaxed) > 0);
        if !is_busy || !is_wanted(&node.local.borrow(), &node.status()) {
            continue;
        }
        let engine = node.local.borrow().engines[index].clone();
        if let Some(serving) = engine.serving
            && let Err(Trouble::Refused) = Probe::new(&engine.config, serving.addrs).connect().await
        {
            let _ = doubts.send(engine.config.name.clone());
        }
    }
}
