//! HTTP/1.1 to what runs beside the data plane: engines, and the control plane's API.

mod exchange;
mod idle;

use std::io;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

pub(crate) use exchange::{Exchange, Outgoing, ReplySink};
pub(crate) use idle::IdleSockets;
use otela_common::{Accounts, Call, DataSide, Endpoint, LocalService, Origin};
use socket2::{Domain, SockAddr, Type};

use crate::message::Fault;
use crate::message::http::ReplyHeader;
use crate::rt::{self, Socket};

/// Long enough for a SYN to be sent three times to an engine whose backlog is full.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// An engine may close an idle socket just as we reuse it, and then the request is sent again. So a
/// request that must go `at_most_once` takes a fresh socket.
pub(crate) async fn call<S>(
    control: &DataSide,
    idle: &Rc<IdleSockets>,
    engine: &LocalService,
    request: Outgoing<'_>,
    at_most_once: bool,
) -> Result<(ReplyHeader, Box<Exchange<S>>), Fault> {
    let reuse = |addr: &Endpoint| Some((idle.take(addr)?, addr.clone()));
    let mut was_sent = false;
    if !at_most_once && let Some((socket, addr)) = engine.addrs.iter().find_map(reuse) {
        let mut exchange = Exchange::start(socket, &request, Some((Rc::clone(idle), addr)));
        match exchange.reply_header().await {
            Ok(header) => return Ok((header, exchange)),
            Err(fault) if exchange.has_heard() => return Err(fault),
            Err(_) => was_sent = true,
        }
    }
    let (socket, addr) = match Box::pin(connect(control, engine)).await {
        // The engine did not close an idle socket: it died, perhaps of this request.
        Err(Fault::EngineDown) if was_sent => return Err(Fault::Broken),
        connected => connected?,
    };
    let home = (!at_most_once).then(|| (Rc::clone(idle), addr));
    let mut exchange = Exchange::start(socket, &request, home);
    Ok((exchange.reply_header().await?, exchange))
}

async fn connect(control: &DataSide, engine: &LocalService) -> Result<(Socket, Endpoint), Fault> {
    for addr in &engine.addrs {
        match rt::unless(rt::sleep(CONNECT_TIMEOUT), open(addr, engine.accounts)).await {
            Some(Ok(socket)) => return Ok((socket, addr.clone())),
            // A Unix socket's backlog is full.
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(Fault::Busy);
            }
            // Our own shortage says nothing about the engine's health.
            Some(Err(error)) if rt::is_out_of_files(&error) => return Err(Fault::Busy),
            Some(Err(error)) => tracing::debug!("Cannot connect to the engine at {addr}: {error}"),
            None => tracing::debug!("Connecting to the engine at {addr} timed out"),
        }
    }
    let check = Call::CheckService(engine.name.clone());
    control.call(check);
    Err(Fault::EngineDown)
}

/// Each connection is checked, since another account may take the address between two health
/// checks.
async fn open(addr: &Endpoint, accounts: Accounts) -> io::Result<Socket> {
    let socket = match addr {
        Endpoint::Tcp(addr) => Socket::connect(*addr).await?,
        Endpoint::Unix(path) => {
            let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
            socket.connect(&SockAddr::unix(path)?)?;
            Socket::adopt(socket)?
        }
    };
    accounts.check(&socket.fd())?;
    Ok(socket)
}

pub(crate) async fn call_api<S>(
    control: &DataSide,
    origin: Origin,
    request: Outgoing<'_>,
) -> Result<(ReplyHeader, Box<Exchange<S>>), Fault> {
    let (ours, theirs) = UnixStream::pair().map_err(|_| Fault::Busy)?;
    theirs.set_nonblocking(true).map_err(|_| Fault::Busy)?;
    if !control.call(Call::Api(origin, theirs)) {
        return Err(Fault::Busy);
    }
    let socket = Socket::adopt(ours).map_err(|_| Fault::Busy)?;
    let mut exchange = Exchange::start(socket, &request, None);
    Ok((exchange.reply_header().await?, exchange))
}
