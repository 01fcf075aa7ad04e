//! Whole runs over HTTPS, against the simulated engine behind a TLS terminator.

use std::io::Write;

use clap::Parser;
use tempfile::NamedTempFile;
use tokio::net::{TcpListener, TcpStream};

use super::{Run, RunArgs, Workload, measure};
use crate::SimEngine;
use crate::error::Result;
use crate::tls::self_signed;

/// The arguments of a command line, whose words hold no spaces.
pub(super) fn args(flags: &str) -> RunArgs {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: RunArgs,
    }
    Command::parse_from(["run"].into_iter().chain(flags.split_whitespace())).args
}

/// The port of an HTTPS front for `engine`, and its certificate for `localhost`.
async fn terminator(engine: &SimEngine) -> (u16, String) {
    let (acceptor, certificate) = self_signed().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, engine) = (listener.local_addr().unwrap().port(), engine.addr());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let handshake = acceptor.accept(socket);
            tokio::spawn(async move {
                let (mut client, mut engine) =
                    (handshake.await?, TcpStream::connect(engine).await?);
                tokio::io::copy_bidirectional(&mut client, &mut engine).await
            });
        }
    });
    (port, certificate)
}

async fn run_trusting(certificate: &str, url: &str) -> Result<Run> {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(certificate.as_bytes()).unwrap();
    let mut args = args(&format!(
        "--url {url} --model m --requests 4 --output-tokens 2"
    ));
    args.ca_file = Some(file.path().to_owned());
    measure(&args, Workload::new(&args)?).await
}

#[tokio::test]
async fn https_works_and_a_wrong_certificate_stops_the_run() {
    let engine = SimEngine::start("m").await.unwrap();
    let (port, certificate) = terminator(&engine).await;
    let url = format!("https://localhost:{port}");
    let run = run_trusting(&certificate, &url).await.unwrap();
    let all = &run.steps[0].all;
    assert_eq!((all.succeeded, all.failed, all.output_tokens), (4, 0, 8));

    let (_, another) = self_signed().unwrap();
    let by_address = url.replace("localhost", "127.0.0.1");
    for (trusted, url) in [(&another, &url), (&certificate, &by_address)] {
        let error = run_trusting(trusted, url).await.unwrap_err().to_string();
        assert!(error.contains("certificate"), "{error}");
    }
}
