//! Puts the routing that is in the store in force on this head.
//!
//! A stored setting is applied when the head starts, and whenever it is written. So one that is
//! changed on a single head holds there until one of those happens.

use std::sync::Arc;

use libp2p::PeerId;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::refusal::Refusal;
use super::{request, routing};
use crate::Config;
use crate::local::Local;
use crate::node::Node;
use crate::store::{Actor, Head, Store, StoredRouting};

/// Applies what is stored now, before the node routes anything. The future then follows the changes.
pub(crate) fn follow_routing(node: Node, head: &Head) -> impl Future<Output = ()> + use<> {
    let mut stored = head.routing.subscribe();
    (node.local).send_modify(|local| catch_up(local, &node.config, &stored.borrow()));
    async move {
        while stored.changed().await.is_ok() {
            take_up(&node).await;
        }
    }
}

/// Returns once all that this head has read is in force.
pub(super) async fn take_up(node: &Node) {
    let Some(head) = node.store_head() else {
        return;
    };
    let edited = node.edit(|local| {
        catch_up(local, &node.config, &head.routing.borrow());
        Ok::<_, Refusal>(())
    });
    if let Err(refusal) = edited.await {
        warn!("The stored routing is not in force: {}", refusal.cause());
    }
}

/// A drain that is stored already is not written again, since scripts repeat the call while they wait.
pub(super) async fn set_drained(
    node: &Node,
    store: &Store,
    actor: &Actor,
    peer: PeerId,
    is_drained: bool,
) -> Result<(), Refusal> {
    let name = format!("drained.{peer}");
    if is_drained && store.has_routing(&name).await? {
        return Ok(());
    }
    let (action, value) = match is_drained {
        true => ("peer.drain", json!(true)),
        false => ("peer.undrain", Value::Null),
    };
    store
        .set_routing(actor, (action, &peer.to_base58()), [(name, value)].into())
        .await?;
    take_up(node).await;
    Ok(())
}

/// A map's name sorts before those of its entries, so it is cleared before they are set.
fn catch_up(local: &mut Local, config: &Config, stored: &StoredRouting) {
    let before = std::mem::replace(&mut local.stored, Arc::new(stored.clone()));
    for (name, setting @ (_, value)) in stored {
        if before.get(name) != Some(setting) {
            match apply(local, config, name, value) {
                Ok(()) => info!("Routing from the store: {name} is now {value}"),
                Err(refusal) => warn!(
                    "This head cannot use the stored {name}: {}",
                    refusal.cause()
                ),
            }
        }
    }
}

fn apply(local: &mut Local, config: &Config, name: &str, value: &Value) -> Result<(), Refusal> {
    match (name.split_once('.'), value) {
        (Some(("drained", id)), Value::Null) => drop(local.drained.remove(&request::peer_id(id)?)),
        (Some(("drained", id)), _) => drop(local.drained.insert(request::peer_id(id)?)),
        // As it will be after a restart.
        (Some((map @ "expected_workers_by_group", group)), Value::Null) => {
            let initial = config.routing.admission.expected_by_group.get(group);
            routing::apply(local, config, map, &json!({group: initial}))?;
        }
        (Some((map, entry)), _) => routing::apply(local, config, map, &json!({entry: value}))?,
        (None, _) => routing::apply(local, config, name, value)?,
    }
    Ok(())
}
