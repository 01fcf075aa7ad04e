//! A TLS handshake on a socket.

use std::io;

use rustls::Connection;

use super::buf::Buf;
use super::cipher::put_records;
use super::socket::Socket;

/// Runs a handshake to its end. What arrives behind it stays in `socket.input` or in `tls`.
pub(crate) async fn shake_hands(socket: &mut Socket, tls: &mut Connection) -> io::Result<()> {
    tls.set_buffer_limit(None);
    loop {
        let progress = tls.process_new_packets();
        // After an error this sends the alert that explains it.
        let mut records = Buf::default();
        put_records(tls, &mut records)?;
        socket.write_all(records).await?;
        progress.map_err(io::Error::other)?;
        if !tls.is_handshaking() {
            return Ok(());
        }
        if socket.input.is_empty() {
            socket.fill().await?;
        }
        match tls.read_tls(&mut &socket.input[..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            used => socket.input.consume(used),
        }
    }
}
