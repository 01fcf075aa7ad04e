//! Plain HTTP to a port of this machine, which any of its accounts may have taken.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};

use otela_common::Accounts;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};

/// It reaches only this machine, past any proxy, and writes nothing to another account's port.
pub(super) fn agent(timeout: std::time::Duration) -> ureq::Agent {
    let config = ureq::Agent::config_builder().timeout_global(Some(timeout));
    ureq::Agent::with_parts(
        config.proxy(None).build(),
        Dialler,
        DefaultResolver::default(),
    )
}

/// The kernel sends from the very address that is asked for only when that is its own. Connecting
/// a UDP socket sends nothing.
pub(super) fn is_this_machine(address: &SocketAddr) -> bool {
    let source = || {
        let any = if address.is_ipv4() {
            "0.0.0.0:0"
        } else {
            "[::]:0"
        };
        let socket = UdpSocket::bind(any)?;
        socket.connect(address)?;
        socket.local_addr()
    };
    address.ip().is_loopback() || source().is_ok_and(|source| source.ip() == address.ip())
}

#[derive(Debug)]
struct Dialler;

/// A connection whose other end has been checked. ureq's own does not show its socket.
#[derive(Debug)]
struct Checked {
    stream: TcpStream,
    buffers: LazyBuffers,
}

impl Connector for Dialler {
    type Out = Checked;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<Checked>, ureq::Error> {
        let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in details.addrs.iter().filter(|it| is_this_machine(it)) {
            stream =
                stream.or_else(|_| TcpStream::connect_timeout(address, *details.timeout.after));
        }
        let (stream, config) = (stream?, details.config);
        Accounts::Usual.check(&stream)?;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        Ok(Some(Checked { stream, buffers }))
    }
}

impl Transport for Checked {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        (self.stream).set_write_timeout(timeout.not_zero().map(|time| *time))?;
        Ok(self.stream.write_all(&self.buffers.output()[..amount])?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        (self.stream).set_read_timeout(timeout.not_zero().map(|time| *time))?;
        let amount = match self.stream.read(self.buffers.input_append_buf()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(ureq::Error::Timeout(timeout.reason));
            }
            amount => amount?,
        };
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// It is never reused.
    fn is_open(&mut self) -> bool {
        false
    }
}
