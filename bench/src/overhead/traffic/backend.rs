//! An engine that costs next to nothing: it reads a whole request, then answers at once or streams at a fixed pace.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use super::client::content_length;
use super::payload::{DONE, Event, MODEL, Order, REPLY, now_micros, write_reply};
use crate::error::{Context, Result};
use crate::tls::self_signed;

const MAX_REQUEST_BYTES: usize = 4 << 20;

/// Listens on loopback until dropped, on a thread of its own.
pub(crate) struct Backend {
    runtime: Option<Runtime>,
    ending: Arc<AtomicBool>,
    pub(crate) addrs: Vec<SocketAddr>,
    /// In PEM, when the ports speak TLS.
    pub(crate) certificate: Option<String>,
}

impl Backend {
    pub(crate) fn start(ports: usize, tls: bool) -> Result<Self> {
        let (acceptor, certificate) = tls.then(self_signed).transpose()?.unzip();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build();
        let runtime = runtime.context("cannot start the backend")?;
        let handle = runtime.handle().clone();
        let mut backend = Self {
            runtime: Some(runtime),
            ending: Arc::default(),
            addrs: Vec::new(),
            certificate,
        };
        let _inside = handle.enter();
        for _ in 0..ports {
            let listener = crate::system::listen((Ipv4Addr::LOCALHOST, 0).into())
                .context("the backend cannot listen")?;
            backend
                .addrs
                .push(listener.local_addr().context("the backend has no port")?);
            handle.spawn(accept(listener, acceptor.clone(), backend.ending.clone()));
        }
        Ok(backend)
    }

    /// Makes the next event of every stream its last.
    pub(crate) fn end_streams(&self) {
        self.ending.store(true, Relaxed);
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        // A plain drop would block, which tokio forbids inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, ending: Arc<AtomicBool>) {
    // A failed connection shows up at the load's end, so errors are dropped here.
    while let Ok((socket, _)) = listener.accept().await {
        let (tls, ending) = (tls.clone(), ending.clone());
        tokio::spawn(async move {
            socket.set_nodelay(true)?;
            match tls {
                Some(tls) => serve(tls.accept(socket).await?, &ending).await,
                None => serve(socket, &ending).await,
            }
        });
    }
}

async fn serve(
    mut socket: impl AsyncRead + AsyncWrite + Unpin,
    ending: &AtomicBool,
) -> io::Result<()> {
    let (mut input, mut output) = (Vec::new(), Vec::new());
    loop {
        let body = read_request(&mut socket, &mut input).await?;
        if body.is_empty() {
            // Every contender's health check and model discovery accepts this.
            let about = format!(
                r#"{{"served_model_name":"{MODEL}","object":"list","data":[{{"id":"{MODEL}"}}]}}"#
            );
            write_json_head(&mut output, about.len())?;
            output.extend_from_slice(about.as_bytes());
        } else {
            let order = Order::find(&input[body.clone()]).ok_or(io::ErrorKind::InvalidData)?;
            if order.event_interval_micros == 0 {
                write_json_head(&mut output, REPLY.len())?;
                write_reply(&mut output, order.id);
            } else {
                stream(&mut socket, &mut output, &order, ending).await?;
            }
        }
        send(&mut socket, &mut output).await?;
        input.drain(..body.end);
    }
}

/// Reads until `input` holds a whole request, and returns where its body lies.
async fn read_request(
    socket: &mut (impl AsyncRead + Unpin),
    input: &mut Vec<u8>,
) -> io::Result<std::ops::Range<usize>> {
    let mut body = None;
    loop {
        if body.is_none() {
            let mut headers = [httparse::EMPTY_HEADER; 32];
            let mut head = httparse::Request::new(&mut headers);
            if let httparse::Status::Complete(start) =
                head.parse(input).map_err(io::Error::other)?
            {
                body = Some(start..start.saturating_add(content_length(head.headers).unwrap_or(0)));
            }
        }
        if let Some(body) = body.take_if(|body| body.end <= input.len()) {
            return Ok(body);
        }
        input.reserve(2048);
        if input.len() > MAX_REQUEST_BYTES || socket.read_buf(input).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

/// Sends events, one write each, and leaves the end of the reply in `output`.
async fn stream(
    socket: &mut (impl AsyncWrite + Unpin),
    output: &mut Vec<u8>,
    order: &Order,
    ending: &AtomicBool,
) -> io::Result<()> {
    output.extend_from_slice(
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n",
    );
    let interval = order.event_interval_micros;
    // Steps of the golden ratio spread any number of streams evenly over the interval.
    let phase = ((order.id as f64 * 0.618_033_988_75).fract() * interval as f64) as u64;
    let mut event = Event {
        stream: order.id,
        sequence: 0,
        sent_micros: 0,
    };
    while !ending.load(Relaxed) {
        event.sent_micros = now_micros().max(1);
        write_chunk(output, &event.encode())?;
        send(socket, output).await?;
        event.sequence += 1;
        tokio::time::sleep(Duration::from_micros(
            interval - (now_micros() + phase) % interval,
        ))
        .await;
    }
    write_chunk(
        output,
        &Event {
            sent_micros: 0,
            ..event
        }
        .encode(),
    )?;
    write_chunk(output, DONE)?;
    write_chunk(output, b"")
}

fn write_json_head(output: &mut Vec<u8>, length: usize) -> io::Result<()> {
    write!(
        output,
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n"
    )
}

fn write_chunk(output: &mut Vec<u8>, data: &[u8]) -> io::Result<()> {
    write!(output, "{:x}\r\n", data.len())?;
    output.extend_from_slice(data);
    output.extend_from_slice(b"\r\n");
    Ok(())
}

async fn send(socket: &mut (impl AsyncWrite + Unpin), output: &mut Vec<u8>) -> io::Result<()> {
    socket.write_all(output).await?;
    output.clear();
    socket.flush().await
}
