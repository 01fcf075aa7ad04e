//! A client that shows how its TLS connection ends.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, StreamOwned, SupportedProtocolVersion};

use crate::support::{Authority, Request, patient};

impl Authority {
    pub(crate) fn client(&self, version: &'static SupportedProtocolVersion) -> Arc<ClientConfig> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.certificate.der().clone()).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        config.into()
    }

    /// With TLS 1.3, and no session to resume.
    pub(crate) fn connect(&self, addr: SocketAddr) -> Secure {
        Secure::open(&self.client(&rustls::version::TLS13), addr)
    }
}

pub(crate) struct Secure {
    pub(crate) tls: StreamOwned<ClientConnection, TcpStream>,
    unread: Vec<u8>,
}

impl Secure {
    pub(crate) fn open(config: &Arc<ClientConfig>, addr: SocketAddr) -> Self {
        let socket = TcpStream::connect(addr).and_then(patient).unwrap();
        let tls = ClientConnection::new(Arc::clone(config), "localhost".try_into().unwrap());
        Self {
            tls: StreamOwned::new(tls.unwrap(), socket),
            unread: Vec::new(),
        }
    }

    pub(crate) fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.tls.write_all(bytes.as_ref()).unwrap();
        self.tls.flush().unwrap();
    }

    /// Everything up to the end of the next `text`.
    #[track_caller]
    pub(crate) fn until(&mut self, text: &str) -> String {
        loop {
            if let Some(at) = memchr::memmem::find(&self.unread, text.as_bytes()) {
                let bytes: Vec<u8> = self.unread.drain(..at + text.len()).collect();
                return String::from_utf8_lossy(&bytes).into_owned();
            }
            let mut more = [0; 4096];
            match self.tls.read(&mut more) {
                Ok(count @ 1..) => self.unread.extend(&more[..count]),
                end => panic!(
                    "{text:?} never came ({end:?}): {:?}",
                    self.unread.escape_ascii()
                ),
            }
        }
    }

    /// The status and the flat JSON object that answer `request`.
    #[track_caller]
    pub(crate) fn send(&mut self, request: &Request) -> (u16, String) {
        self.write(request.bytes());
        let head = self.until("\r\n\r\n");
        (head[9..12].parse().unwrap(), self.until("}"))
    }

    /// What comes until the connection ends, and whether TLS said that nothing was cut off.
    pub(crate) fn rest(mut self) -> (Vec<u8>, bool) {
        let ended = self.tls.read_to_end(&mut self.unread).map_err(|e| e.kind());
        assert_ne!(ended, Err(io::ErrorKind::WouldBlock), "it never ended");
        (self.unread, ended.is_ok())
    }

    pub(crate) fn certificate(mut self) -> CertificateDer<'static> {
        self.send(&Request::get("/v1/health"));
        self.tls.conn.peer_certificates().unwrap()[0].clone()
    }
}
