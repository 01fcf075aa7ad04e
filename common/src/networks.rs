//! Sets of IP addresses, and who counts as one client.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

/// Addresses and CIDR ranges.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    /// Adds `10.0.0.7` or `10.0.0.0/8`. Returns `false` if `text` is neither.
    pub fn add(&mut self, text: &str) -> bool {
        let single = || Some(text.parse::<IpAddr>().ok()?.to_canonical().into());
        let network = text.parse::<IpNet>().ok().or_else(single);
        self.0.extend(network);
        network.is_some()
    }

    /// Whether one of them holds `ip`.
    pub fn contains(&self, ip: IpAddr) -> bool {
        let ip = ip.to_canonical();
        self.0.iter().any(|network| network.contains(&ip))
    }
}

/// The address that a client is limited by. One IPv6 customer has a whole /64.
pub fn client_of(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}
