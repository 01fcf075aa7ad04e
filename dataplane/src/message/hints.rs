//! Tells a client what is served, when it has asked for something else.

use otela_common::{Pool, Service, Snapshot};

const MAX_LISTED: usize = 32;

pub(crate) fn services(snapshot: &Snapshot) -> String {
    list(
        "services",
        snapshot.services.keys().map(String::as_str).collect(),
    )
}

pub(crate) fn groups(service: &Service) -> String {
    let exact = service.by_key.iter().flat_map(|pools| pools.exact.values());
    let exact = exact.filter(|pool| !pool.connected.is_empty());
    let groups: Vec<_> = exact.map(|pool| pool.group.as_str()).collect();
    let models: Option<_> = groups.iter().map(|g| g.strip_prefix("model=")).collect();
    let hint = match models {
        Some(models) => list("models", models),
        None => list("identity groups", groups),
    };
    hint + fallback(service)
}

/// What follows a list, if there are workers that would take more than it names.
pub(crate) fn fallback(service: &Service) -> &'static str {
    if service.catch_all.is_some() {
        "; with X-Otela-Fallback: 2, other workers take any request"
    } else if service.by_key.iter().any(|pools| pools.wildcard.is_some()) {
        "; with X-Otela-Fallback: 1, other workers take any value"
    } else {
        ""
    }
}

/// The models that have a worker that answers, in no order.
pub(crate) fn models(service: &Service) -> impl Iterator<Item = (&str, &Pool)> {
    (service.keys.iter().zip(&service.by_key))
        .filter(|(key, _)| *key == "model")
        .flat_map(|(_, pools)| &pools.exact)
        .filter(|(_, pool)| !pool.connected.is_empty())
        .map(|(model, pool)| (model.as_str(), pool))
}

/// The workers in the group of `model`.
pub(crate) fn pool_of<'a>(service: &'a Service, model: &str) -> Option<&'a Pool> {
    let at = service.keys.iter().position(|key| key == "model")?;
    service.by_key[at].exact.get(model)
}

pub(crate) fn list(what: &str, mut names: Vec<&str>) -> String {
    if names.len() > MAX_LISTED {
        names.select_nth_unstable(MAX_LISTED);
    }
    let listed = names.len().min(MAX_LISTED);
    names[..listed].sort_unstable();
    match names.split_at(listed) {
        ([], _) => format!("no {what} are served now"),
        (all, []) => format!("the {what} served are: {}", all.join(", ")),
        (first, more) => format!(
            "the {what} served are: {} and {} more",
            first.join(", "),
            more.len()
        ),
    }
}
