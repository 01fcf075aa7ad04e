//! Which account holds the other end of a connection within this machine.
//!
//! Any account can take a free port, and would then be sent what was meant for an engine or a node.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{User, geteuid};
use socket2::{Domain, Protocol, SockRef, Socket, Type};

/// Linux distributions give lower numbers to services, such as `ollama`, and not to people.
const FIRST_PERSON: u32 = 1000;

/// The accounts that may hold a local port or Unix socket. This process's own and root always may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accounts {
    /// No other.
    Own,
    /// Those of the system's services too.
    Usual,
    /// The one with this user ID too.
    Also(u32),
    /// All, so nothing is looked up.
    Any,
}

impl Accounts {
    /// Reads `any`, a user ID, or the name of an account.
    pub fn named(name: &str) -> Option<Self> {
        let by_name = || Some(User::from_name(name).ok()??.uid.as_raw());
        match name {
            "any" => Some(Self::Any),
            _ => name.parse().ok().or_else(by_name).map(Self::Also),
        }
    }

    /// Call it after connecting and before the first write. A connection to another machine passes.
    /// It fails with [`ErrorKind::PermissionDenied`], and never waits.
    pub fn check(self, connected: &impl AsFd) -> io::Result<()> {
        self.judge(|| holder(connected))
    }

    /// The same for a TCP connection of which only the addresses are known.
    pub fn check_between(self, ours: SocketAddr, theirs: SocketAddr) -> io::Result<()> {
        self.judge(|| holder_between(ours, theirs))
    }

    fn judge(self, holder: impl FnOnce() -> io::Result<Option<u32>>) -> io::Result<()> {
        if self == Self::Any {
            return Ok(());
        }
        match holder()? {
            Some(uid) if !self.admits(uid) => Err(denied(&format!(
                "another account (uid {uid}) holds that address"
            ))),
            _ => Ok(()),
        }
    }

    /// Whether the account with this user ID is among them.
    pub fn admits(self, uid: u32) -> bool {
        let is_added = match self {
            Self::Own => false,
            Self::Usual => uid < FIRST_PERSON,
            Self::Also(other) => uid == other,
            Self::Any => true,
        };
        is_added || uid == geteuid().as_raw() || uid == 0
    }
}

fn denied(cause: &str) -> io::Error {
    let text = format!("{cause}, so nothing was sent");
    io::Error::new(ErrorKind::PermissionDenied, text)
}

/// `None` if the other end is not in this network namespace.
fn holder(connected: &impl AsFd) -> io::Result<Option<u32>> {
    let socket = SockRef::from(connected);
    let ends = (socket.local_addr()?.as_socket()).zip(socket.peer_addr()?.as_socket());
    match ends {
        Some((ours, theirs)) => holder_between(ours, theirs),
        None => Ok(Some(getsockopt(connected, sockopt::PeerCredentials)?.uid())),
    }
}

fn holder_between(ours: SocketAddr, theirs: SocketAddr) -> io::Result<Option<u32>> {
    let is_loopback = |addr: SocketAddr| addr.ip().to_canonical().is_loopback();
    if !is_loopback(theirs) && !is_loopback(ours) && ours.ip() != theirs.ip() {
        return Ok(None);
    }
    let unknown = || denied("the kernel does not say which account holds that port");
    let kernel = Socket::new(
        Domain::from(libc::AF_NETLINK),
        Type::DGRAM.nonblocking(),
        Some(Protocol::from(libc::NETLINK_SOCK_DIAG)),
    );
    let kernel = kernel.map_err(|cause| match cause.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => cause,
        _ => unknown(),
    })?;
    match find(&kernel, theirs, ours)? {
        Some(end) if end.is_open => Ok(Some(end.uid)),
        // A connection that waits to be accepted has no owner yet, but its listener has.
        Some(_) => {
            let listener = find(&kernel, theirs, SocketAddr::new(ours.ip(), 0))?;
            let gone = || io::Error::from(ErrorKind::ConnectionReset);
            Ok(Some(listener.ok_or_else(gone)?.uid))
        }
        // Root has redirected the port, as for a container; or the kernel lacks `tcp_diag`, and
        // then it does not find our end either.
        None => match find(&kernel, ours, theirs)? {
            Some(_) => Ok(None),
            None => Err(unknown()),
        },
    }
}

/// One TCP socket, as the kernel describes it.
struct Found {
    uid: u32,
    /// Some process has a descriptor of it.
    is_open: bool,
}

/// Asks for the socket that would get a packet from `remote` to `local`; see `sock_diag(7)`.
fn find(mut kernel: &Socket, local: SocketAddr, remote: SocketAddr) -> io::Result<Option<Found>> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const REQUEST_BYTES: u32 = 72;
    const UID_AT: usize = 80;
    const INODE_AT: usize = 84;
    let octets = |addr: SocketAddr| match addr.ip().to_canonical() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let family = match local.ip().to_canonical() {
        IpAddr::V4(_) => libc::AF_INET,
        IpAddr::V6(_) => libc::AF_INET6,
    };
    let (any_state, any_interface, no_cookie) = ([0xff; 4], [0; 4], [0xff; 8]);
    let request = [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &any_state,
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &octets(local),
        &octets(remote),
        &any_interface,
        &no_cookie,
    ];
    // The kernel has queued its answer by the time that this returns.
    kernel.send(&request.concat())?;
    let mut reply = [0; 512];
    let length = kernel.read(&mut reply)?;
    let number = |at: usize| u32::from_ne_bytes(std::array::from_fn(|index| reply[at + index]));
    let is_socket = reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() && length >= INODE_AT + 4;
    Ok(is_socket.then(|| Found {
        uid: number(UID_AT),
        is_open: number(INODE_AT) != 0,
    }))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn the_holder_is_found_before_and_after_it_accepts() {
        let own = Some(geteuid().as_raw());
        for bind in ["127.0.0.1:0", "0.0.0.0:0"] {
            let listener = TcpListener::bind(bind).unwrap();
            let port = listener.local_addr().unwrap().port();
            let ours = TcpStream::connect(("127.0.0.1", port)).unwrap();
            assert_eq!(holder(&ours).unwrap(), own);
            let _theirs = listener.accept().unwrap();
            drop(listener);
            assert_eq!(holder(&ours).unwrap(), own);
        }
        assert_eq!(holder(&UnixStream::pair().unwrap().0).unwrap(), own);
    }

    #[test]
    fn another_persons_account_passes_only_by_name() {
        let (own, service, person) = (geteuid().as_raw(), 987, 54_321);
        for (accounts, expected) in [
            (Accounts::Own, [true, true, false, false]),
            (Accounts::Usual, [true, true, true, false]),
            (Accounts::Also(person), [true, true, false, true]),
        ] {
            let admitted = [own, 0, service, person].map(|uid| accounts.admits(uid));
            assert_eq!(admitted, expected, "{accounts:?}");
        }
        assert_eq!(Accounts::named("root"), Some(Accounts::Also(0)));
        assert_eq!(Accounts::named("no such account"), None);
    }
}
