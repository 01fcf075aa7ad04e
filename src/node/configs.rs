//! Turns the settings into each plane's configuration.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use otela_common::Keypair;
use otela_controlplane::{self as control, Role};
use otela_dataplane as data;

use crate::settings::{Loaded, Settings};
use crate::{COMMIT, VERSION};

/// Long enough for a load balancer's health checks to take a head out of its pool.
const HEAD_GRACE: Duration = Duration::from_secs(5);

pub(super) fn control(loaded: &Loaded, keypair: Keypair) -> control::Config {
    let settings = &loaded.settings;
    let mut config = control::Config::new(keypair);
    config.bind = settings.mesh_ip();
    config.is_alone = settings.is_alone();
    config.tcp_port = settings.tcp_port;
    config.udp_port = settings.udp_port;
    config.ws_port = settings.ws_port;
    config.ws_domain = settings.ws_domain.as_ref().map(|domain| domain.0.clone());
    config.role = settings.role;
    config.mode = settings.mode;
    config.public_addr = settings.public_addr.as_ref().map(|host| host.0.clone());
    config.reachability = settings.reachability;
    config.labels = settings.labels.clone();
    config.describe_machine = true;
    config.services = loaded.services.clone();
    config.policies = Vec::from_iter(data::policy_names().into_iter().map(str::to_owned));
    config.load_plugin = data::load_plugin;
    config.explain = data::explain;
    config.link_capacity = settings.link_capacity.as_ref().map(|rate| rate.0);
    config.link_name = settings.link_name.clone();
    config.ingest_url = settings.ingest_url.as_ref().map(|url| url.0.clone());
    config.metrics.aggregate = settings.aggregation_enabled;
    config.metrics.interval = Duration::from_secs(settings.scrape_interval.get().into());
    config.metrics.timeout = Duration::from_secs(settings.scrape_timeout.get().into());
    config.metrics.concurrency = settings.max_concurrent_scrapes.get() as usize;
    config.metrics.path = settings.worker_metrics_path.clone();
    config.version = VERSION.to_owned();
    config.commit = COMMIT.to_owned();

    for source in settings.bootstraps() {
        if !config.bootstraps.contains(source) {
            config.bootstraps.push(source.clone());
        }
    }

    let routing = &mut config.routing;
    routing.policy = settings.policy.0.clone();
    routing.plugin = settings.policy.1.clone();
    routing.weighted = settings.weighted_routing;
    routing.retry_enabled = settings.retry_enabled;
    routing.max_retries = settings.max_retries;
    routing.retry_after_send = settings.retry_after_send;
    routing.queue_limit = settings.queue_limit;
    routing.queue_timeout = settings.queue_timeout.0;
    routing.stall_timeout = settings.stall_timeout.0;
    routing.stream_keep_alive = settings.stream_keep_alive.0;
    routing.resume = settings.resume;
    routing.hedge_after = settings.hedge_after;
    routing.hedge_budget = settings.hedge_budget.0;
    routing.max_race = settings.max_race.get();
    routing.admission.enabled = settings.admission_control;
    routing.admission.expected_workers = settings.expected_workers;
    routing.admission.expected_by_group = settings.expected_by_group.clone();
    config
}

pub(super) fn data(settings: &Settings, keypair: Keypair) -> data::Config {
    let listen = SocketAddr::new(settings.http_ip(), settings.port);
    let mut config = data::Config::new(keypair, listen);
    config.driver = settings.driver;
    config.link_transport = settings.link_transport;
    config.tls = crate::security::tls_files(settings);
    config.max_connections = settings.max_connections.map(|most| most.get() as usize);
    config.max_connections_per_address = settings.max_connections_per_address as usize;
    config.link_idle_timeout = settings.link_idle_timeout.0;
    config.timing_headers = settings.timing_headers;
    config.access_log = settings.access_log.as_ref().map(crate::files::expand_tilde);
    config.trusted_proxies = settings.trusted_proxies.clone();
    config.commit = COMMIT.to_owned();

    let limits = &mut config.limits;
    limits.max_request_bytes = settings.max_request_bytes.0;
    limits.max_buffered_bytes = settings.max_buffered_bytes.0;
    limits.max_header_bytes = settings.max_header_bytes.0;
    limits.header_timeout = settings.header_timeout.0;
    limits.body_timeout = settings.body_timeout.0;
    limits.keep_alive_timeout = settings.keep_alive_timeout.0;
    limits.first_byte_timeout = settings.first_byte_timeout.0;
    limits.stream_idle_timeout = settings.stream_idle_timeout.0;
    config
}

/// Every node of a mesh hashes prompts with the same key, which tells nothing of the secret.
pub(super) fn prefix_key(mesh_secret: &str) -> data::PrefixKey {
    let mut bytes = [0; 16];
    hkdf::Hkdf::<sha2::Sha256>::new(Some(b"otela prefix key"), mesh_secret.as_bytes())
        .expand(&[], &mut bytes)
        .expect("HKDF yields 16 bytes");
    data::PrefixKey::new(bytes)
}

/// A worker's cores belong to its engine, and a relay's to a shared login node.
pub(super) fn threads(settings: &Settings, config: &control::Config) -> usize {
    match settings.threads {
        Some(count) => count.get().into(),
        None if !config.services.is_empty() || config.role == Role::Relay => 1,
        None => std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
    }
}

pub(super) fn grace(settings: &Settings, config: &control::Config) -> Duration {
    settings.grace.unwrap_or(match config.effective_role() {
        Role::Head => HEAD_GRACE,
        _ => Duration::ZERO,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::{Sources, load};

    fn loaded(yaml: &str) -> Loaded {
        let file = Some(("cfg.yaml".to_owned(), yaml.to_owned()));
        load(&Sources {
            file,
            ..Sources::default()
        })
        .unwrap()
    }

    /// Many have one type, so only this finds a limit that is left out or takes another's value.
    #[test]
    fn each_routing_setting_reaches_the_field_of_its_name() {
        let template = crate::settings::template();
        let rows = Vec::from_iter(
            template
                .lines()
                .filter_map(|it| it.strip_prefix("# routing.")),
        );
        assert!(rows.len() > 10);
        for (name, default) in rows.iter().map(|row| row.split_once(": ").unwrap()) {
            let value = match default {
                "true" => "false",
                "false" => "true",
                _ if default.ends_with('%') => "0.77",
                _ if default == "off" || default.ends_with(['s', 'm', 'h']) => "77s",
                _ => "7777",
            };
            let (loaded, key) = (
                loaded(&format!("routing.{name}: {value}")),
                Keypair::generate_ed25519(),
            );
            let limits = data(&loaded.settings, key.clone()).limits;
            let fields = format!("{limits:?}, {:?}", control(&loaded, key).routing);
            let has_it =
                |field: &str| field.contains(&format!(" {name}: ")) && field.contains(value);
            assert!(fields.split(',').any(has_it), "{name} in {fields}");
        }
    }

    #[test]
    fn threads_and_grace_follow_the_kind_of_node() {
        let cores = std::thread::available_parallelism().unwrap().get();
        for (yaml, expected) in [
            ("role: head", (cores, 5)),
            ("public-addr: example.org", (cores, 5)),
            ("", (cores, 0)),
            ("{role: relay, public-addr: example.org}", (1, 0)),
            ("service: {name: llm, port: 1}", (1, 0)),
            (
                "{role: relay, dataplane.threads: 3, shutdown.grace: 2s}",
                (3, 2),
            ),
        ] {
            let loaded = loaded(yaml);
            let config = control(&loaded, Keypair::generate_ed25519());
            let grace = grace(&loaded.settings, &config).as_secs();
            assert_eq!(
                (threads(&loaded.settings, &config), grace),
                expected,
                "{yaml}"
            );
        }
    }

    #[test]
    fn bootstrap_keys_add_up_without_duplicates() {
        let yaml = "bootstrap:\n addr: dnsaddr://a.example.org,dnsaddr://b.example.org\n \
                    sources: [dnsaddr://b.example.org]\n static: https://example.org/list";
        let config = control(&loaded(yaml), Keypair::generate_ed25519());
        let sources: Vec<_> = config.bootstraps.iter().map(ToString::to_string).collect();
        let [a, b] = ["dnsaddr://a.example.org", "dnsaddr://b.example.org"];
        assert_eq!(sources, [b, "https://example.org/list", a]);
    }
}
