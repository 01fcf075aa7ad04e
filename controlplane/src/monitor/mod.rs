//! The tasks that keep a node's record true to its engines and its machine.

mod continuing;
mod engines;
mod health;
mod port;
mod probe;

pub(crate) use self::engines::{Doubts, engines};
use crate::local::Local;
use crate::machine::Hardware;
use crate::node::Node;
use crate::table::RecordTooLarge;

/// Measures at start-up, and again whenever an engine comes up and so has taken its memory.
/// Every change is sent to every head, so the figures are not kept current.
pub(crate) async fn hardware(node: Node) {
    let serving = |local: &Local| local.engines.iter().filter_map(|it| it.offer()).count();
    let (mut local, mut last) = (node.local.subscribe(), Hardware::default());
    loop {
        let before = serving(&local.borrow());
        let measured = Hardware::measure().await;
        let edited = node.edit(|local| {
            // What an operator has put there through the API stays.
            if local.profile.hardware == last {
                local.profile.hardware = measured.clone();
            }
            Ok::<_, RecordTooLarge>(())
        });
        match edited.await {
            Ok(()) => last = measured,
            Err(error) => tracing::warn!("The hardware is not published: {error}"),
        }
        if local.wait_for(|it| serving(it) > before).await.is_err() {
            return;
        }
    }
}
