//! Whether a node is alone on its machine or on a network, from which its defaults follow.

use std::net::{IpAddr, Ipv4Addr};

use otela_controlplane::{BootstrapSource, Mode, Role};

use super::{Loaded, Settings};

impl Settings {
    /// Those of every key, with duplicates.
    pub(crate) fn bootstraps(&self) -> impl Iterator<Item = &BootstrapSource> {
        let lists = [
            &self.bootstrap_sources,
            &self.bootstrap_source,
            &self.bootstrap_static,
            &self.bootstrap_addrs,
            &self.bootstrap_addr,
        ];
        lists.into_iter().flatten()
    }

    /// Nothing ties the node to another machine, so it serves only its own.
    pub(crate) fn is_alone(&self) -> bool {
        let mut binds = self.bind.into_iter().chain(self.http_bind);
        self.role == Role::Worker
            && self.public_addr.is_none()
            && self.ws_domain.is_none()
            && self.bootstraps().next().is_none()
            && self.mode != Mode::Local
            && binds.all(|ip| ip.to_canonical().is_loopback())
    }

    /// The address of the mesh's ports.
    pub(crate) fn mesh_ip(&self) -> IpAddr {
        self.bind.unwrap_or(match self.is_alone() {
            true => Ipv4Addr::LOCALHOST.into(),
            false => Ipv4Addr::UNSPECIFIED.into(),
        })
    }

    /// The address of the HTTP ports.
    pub(crate) fn http_ip(&self) -> IpAddr {
        self.http_bind.unwrap_or_else(|| self.mesh_ip())
    }
}

impl Loaded {
    /// Whether others join this node: it is a head, or a worker with no mesh to join.
    pub(crate) fn leads_a_mesh(&self) -> bool {
        let settings = &self.settings;
        let dials = match settings.mode {
            Mode::Node => settings.bootstraps().next().is_some(),
            Mode::Local => true,
            Mode::Standalone => false,
        };
        match (settings.role).in_effect(!self.services.is_empty(), settings.public_addr.is_some()) {
            Role::Head => true,
            Role::Relay => false,
            Role::Worker => !dials,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::settings::{Sources, load};

    #[test]
    fn only_a_node_without_ties_is_alone_and_only_one_that_joins_nobody_or_is_a_head_leads() {
        let (join, engine) = (
            "bootstrap.addr: 'dnsaddr://example.org'",
            "service: {name: a, port: 1}",
        );
        for (keys, expected) in [
            (vec![], ("127.0.0.1", true, true)),
            (vec![engine, "bind: '::1'"], ("::1", true, true)),
            (vec![engine, "bind: 192.0.2.1"], ("192.0.2.1", false, true)),
            (vec!["http_bind: 0.0.0.0"], ("0.0.0.0", false, true)),
            (
                vec!["role: head", "bind: 127.0.0.1"],
                ("127.0.0.1", false, true),
            ),
            (
                vec!["public-addr: example.org", join],
                ("0.0.0.0", false, true),
            ),
            (
                vec!["public-addr: example.org", join, engine],
                ("0.0.0.0", false, false),
            ),
            (vec![join], ("0.0.0.0", false, false)),
            (vec!["mode: local"], ("0.0.0.0", false, false)),
            (vec!["role: relay"], ("0.0.0.0", false, false)),
        ] {
            let file = Some(("cfg.yaml".to_owned(), keys.join("\n")));
            let loaded = load(&Sources {
                file,
                ..Sources::default()
            })
            .unwrap();
            let ip = loaded.settings.http_ip().to_string();
            let found = (&*ip, loaded.settings.is_alone(), loaded.leads_a_mesh());
            assert_eq!(found, expected, "{keys:?}");
        }
    }
}
