//! `otela http-proxy`: an HTTP proxy in front of a SOCKS one, which a job's script starts for its
//! engine. `ssh -D` speaks only SOCKS, and Python's HTTP clients need an extra package for that.
//!
//! A connection carries one `CONNECT`, or one plain request. Names are resolved at the far end.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Uri;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 1024;
const MAX_HEAD_BYTES: u64 = 64 << 10;
const OPEN_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The port of 127.0.0.1 to listen on
    port: u16,
    /// The port of 127.0.0.1 on which the SOCKS proxy listens
    socks_port: u16,
}

pub(crate) fn run(Args { port, socks_port }: Args) -> Result<()> {
    crate::runtime::block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let place = Arc::clone(&places).acquire_owned().await?;
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(async move {
                    // An error means that one side has gone.
                    let _ = serve(BufReader::new(client), socks_port).await;
                    drop(place);
                })),
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    })
}

async fn serve(mut client: BufReader<TcpStream>, socks_port: u16) -> Result<()> {
    match timeout(OPEN_TIMEOUT, open(&mut client, socks_port)).await? {
        Ok(mut server) => drop(copy_bidirectional(&mut client, &mut server).await?),
        Err(cause) => {
            let reply = format!("HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\n\r\n{cause:#}\n");
            client.write_all(reply.as_bytes()).await?;
        }
    }
    Ok(())
}

/// Reads a request's head, and returns the connection that takes all that follows it.
async fn open(client: &mut BufReader<TcpStream>, socks_port: u16) -> Result<TcpStream> {
    let (mut lines, mut head) = ((&mut *client).take(MAX_HEAD_BYTES).lines(), Vec::new());
    loop {
        match (lines.next_line().await?).context("the request is cut off or too long")? {
            line if line.is_empty() => break,
            line => head.push(line),
        }
    }
    let (first, fields) = head.split_first().context("the request is empty")?;
    let mut words = first.split(' ');
    let method = words.next().unwrap_or_default();
    let target: Uri = words.next().unwrap_or_default().parse()?;
    let host = target.host().context("the request names no host")?;
    let server = connect(socks_port, host, target.port_u16().unwrap_or(80)).await;
    let mut server = server.with_context(|| format!("the tunnel does not reach {host}"))?;
    if method == "CONNECT" {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        return Ok(server);
    }
    let path = target.path_and_query().map_or("/", |it| it.as_str());
    let version = words.next().unwrap_or_default();
    // The client's next request may be for another host.
    let mut request = format!("{method} {path} {version}\r\nConnection: close\r\n");
    for field in fields {
        let name = field.to_ascii_lowercase();
        if !name.starts_with("connection:") && !name.starts_with("proxy-") {
            request.extend([field, "\r\n"]);
        }
    }
    server.write_all((request + "\r\n").as_bytes()).await?;
    Ok(server)
}

/// SOCKS 5 without a password, as in RFC 1928.
async fn connect(socks_port: u16, host: &str, port: u16) -> Result<TcpStream> {
    let mut socks = TcpStream::connect((Ipv4Addr::LOCALHOST, socks_port)).await?;
    socks.write_all(&[5, 1, 0]).await?;
    ensure!(socks.read_u16().await? == 0x0500, "it is no SOCKS 5 proxy");
    let host = host.trim_matches(['[', ']']).as_bytes();
    let start = [5, 1, 0, 3, u8::try_from(host.len())?];
    (socks.write_all(&[&start, host, &port.to_be_bytes()].concat())).await?;
    // ssh always answers with an IPv4 address.
    let mut reply = [0; 10];
    socks.read_exact(&mut reply).await?;
    ensure!(reply[..4] == [5, 0, 0, 1], "the connection was refused");
    Ok(socks)
}
