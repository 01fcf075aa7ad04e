//! The last step of every dial: resolves the name, checks the address, and words the failure.

use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use libp2p::core::transport::{DialOpts, ListenerId, TransportEvent};
use libp2p::futures::future::{self, BoxFuture, MapErr};
use libp2p::futures::{FutureExt, TryFutureExt};
use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, Transport, TransportError};

use super::explain;
use crate::net::{Host, Permits};
use crate::sync::lock;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_IPS_A_NAME: usize = 4;

/// Wraps a transport that dials only IP addresses.
pub(super) struct Resolving<T> {
    inner: Arc<Mutex<T>>,
    /// Recognises the protocol that marks an address as this transport's.
    is_mark: fn(&Protocol<'_>) -> bool,
    permits: Permits,
}

impl<T> Resolving<T> {
    pub(super) fn new(inner: T, is_mark: fn(&Protocol<'_>) -> bool, permits: &Permits) -> Self {
        Self {
            inner: Arc::new(Mutex::new(inner)),
            is_mark,
            permits: permits.clone(),
        }
    }
}

fn plain<E: Error + Send + Sync + 'static>(error: E) -> io::Error {
    io::Error::other(explain::cause(&error))
}

impl<T> Transport for Resolving<T>
where
    T: Transport + Send + Unpin + 'static,
    T::Output: Send,
    T::Dial: Send,
    T::Error: Send + Sync,
{
    type Output = T::Output;
    type Error = io::Error;
    type ListenerUpgrade = MapErr<T::ListenerUpgrade, fn(T::Error) -> io::Error>;
    type Dial = BoxFuture<'static, io::Result<T::Output>>;

    fn listen_on(
        &mut self,
        id: ListenerId,
        addr: Multiaddr,
    ) -> Result<(), TransportError<io::Error>> {
        let listening = lock(&self.inner).listen_on(id, addr);
        listening.map_err(|error| error.map(plain))
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        lock(&self.inner).remove_listener(id)
    }

    fn dial(
        &mut self,
        addr: Multiaddr,
        opts: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        let is_ours = addr.iter().any(|part| (self.is_mark)(&part));
        let Some(host) = Host::of(&addr).filter(|_| is_ours) else {
            return Err(TransportError::MultiaddrNotSupported(addr));
        };
        let (inner, permits) = (Arc::clone(&self.inner), self.permits.clone());
        let connect = async move {
            let dial = |ip: IpAddr| {
                let rest = addr.iter().skip(1);
                let addr = std::iter::once(ip.into()).chain(rest).collect();
                let dial = lock(&inner).dial(addr, opts).map_err(plain);
                async move { dial?.await.map_err(plain) }.boxed()
            };
            let ips = dialable(&addr, host.lookup().await?, &permits)?;
            let (connection, _) = future::select_ok(ips.into_iter().map(dial)).await?;
            Ok(connection)
        };
        let bounded = async {
            let outcome = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
            outcome.unwrap_or_else(|_| Err(io::Error::other(explain::SILENCE)))
        };
        Ok(bounded.boxed())
    }

    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        Pin::new(&mut *lock(&self.inner)).poll(cx).map(|event| {
            event
                .map_upgrade(|upgrade| upgrade.map_err(plain as fn(_) -> _))
                .map_err(plain)
        })
    }
}

/// Never empty.
fn dialable(addr: &Multiaddr, mut ips: Vec<IpAddr>, permits: &Permits) -> io::Result<Vec<IpAddr>> {
    ips.retain(|ip| match addr.iter().next() {
        Some(Protocol::Dns4(_)) => ip.is_ipv4(),
        Some(Protocol::Dns6(_)) => ip.is_ipv6(),
        _ => true,
    });
    if ips.is_empty() {
        return Err(io::Error::other("the name has no address of that family"));
    }
    ips.retain(|ip| permits.allow(*ip));
    ips.truncate(MAX_IPS_A_NAME);
    if ips.is_empty() {
        return Err(io::Error::other(
            "a loopback or link-local address is not dialled on a peer's word",
        ));
    }
    Ok(ips)
}
