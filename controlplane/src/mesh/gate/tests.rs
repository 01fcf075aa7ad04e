//! The bytes of `otela-gate/1`. Nodes of other releases depend on every one of them.

use libp2p::futures::io::Cursor;
use otela_common::Keypair;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _, duplex};
use tokio_util::compat::TokioAsyncReadCompatExt;

use super::*;
use crate::BuildAttestation;

/// The bytes of which their secret keys are made.
const DIALLER: u8 = 1;
const LISTENER: u8 = 2;

/// Both hold the mesh secret `sesame`, and the dialler runs a signed build.
const DIALLER_SHOWS: &[u8] = b"otela-gate/1\n\x01\xac\
    {\"show\":{\"proofs\":[\"219919fbf8750d3d640aa277ab5f464aa11162e2b885520ce2c582596b\
    b046db\"],\"build\":{\"version\":\"1.0\",\"commit\":\"abc\",\"sha256\":\"0202020202020202020\
    202020202020202020202020202020202020202020202\",\"public_key\":\"ed4928c628d1c2c6e\
    ae90338905995612959273a5c63f93636c14614ac8737d1\",\"build_sig\":\"0c70ed5372730a56\
    2b47442677a69e1a611a894d3dd22724d3d0d708b3595c93cba32fdf0321afd9c04b624ad9b55d\
    1562a5c0b1f64dd9cff41395375ede8c06\"}}}";
const LISTENER_SHOWS: &[u8] = b"otela-gate/1\n\x00\x65\
    {\"show\":{\"proofs\":[\"cea0e67bce5a38176ac6cea0051f30b6c55daaf4cb130dc3331e2fd812\
    dcc9da\"],\"build\":null}}";
const ACCEPT: &[u8] = b"otela-gate/1\n\0\x08\"accept\"";

fn key(byte: u8) -> Keypair {
    Keypair::ed25519_from_bytes([byte; 32]).unwrap()
}

/// What one end says to a peer that says `heard`, which it must admit.
async fn said_by(own: u8, heard: &[u8]) -> Vec<u8> {
    let mut config = Config::new(key(own));
    let (security, build) = (
        &mut config.security,
        BuildAttestation::sign(&[3; 32], &[2; 32], "1.0", "abc"),
    );
    security.mesh_secrets = vec!["sesame".into()];
    security.require_signed_binary = own == LISTENER;
    security.trusted_build_keys = vec![build.verify().unwrap().0];
    security.build = Some(build).filter(|_| own == DIALLER);

    let (gate, (near, mut far)) = (Gate::new(&config), duplex(4096));
    far.write_all(heard).await.unwrap();
    let id = |byte| key(byte).public().to_peer_id();
    let outcome = match own {
        DIALLER => gate.ask(&mut near.compat(), id(LISTENER)).await,
        _ => gate.answer(&mut near.compat(), id(DIALLER)).await,
    };
    outcome.unwrap();
    let mut said = Vec::new();
    far.read_to_end(&mut said).await.unwrap();
    said
}

#[tokio::test]
async fn an_admission_keeps_its_bytes_at_both_ends() {
    let dialler_says = [DIALLER_SHOWS, ACCEPT].concat();
    assert_eq!(said_by(DIALLER, LISTENER_SHOWS).await, dialler_says);
    assert_eq!(said_by(LISTENER, &dialler_says).await, LISTENER_SHOWS);
}

async fn verdict(bytes: &[u8]) -> String {
    let message = read(&mut Cursor::new(bytes.to_vec())).await;
    message.map_or_else(|failure| format!("{failure:?}"), |_| "read".into())
}

#[tokio::test]
async fn every_refusal_keeps_its_bytes() {
    for (denial, rest) in [
        (Denial::NoSecret, "\0\x16{\"refuse\":\"no_secret\"}"),
        (Denial::WrongSecret, "\0\x19{\"refuse\":\"wrong_secret\"}"),
        (
            Denial::UnsignedBuild,
            "\0\x1b{\"refuse\":\"unsigned_build\"}",
        ),
        (
            Denial::UntrustedBuild,
            "\0\x1c{\"refuse\":\"untrusted_build\"}",
        ),
        (Denial::RevokedBuild, "\0\x1a{\"refuse\":\"revoked_build\"}"),
    ] {
        let (bytes, mut written) = (format!("otela-gate/1\n{rest}"), Cursor::new(Vec::new()));
        write(&mut written, &Message::Refuse(denial)).await.unwrap();
        assert_eq!(written.into_inner(), bytes.as_bytes());
        assert_eq!(
            verdict(bytes.as_bytes()).await,
            format!("Refused({denial:?})")
        );
    }
}

#[tokio::test]
async fn anything_else_is_a_failure() {
    for end in 0..ACCEPT.len() {
        assert!(verdict(&ACCEPT[..end]).await.starts_with("Broken"));
    }
    for (bytes, expected) in [
        (
            &b"otela-gate/1\n\0\x10{\"refuse\":\"new\"}"[..],
            "Refused(Unknown)",
        ),
        (b"otela-gate/2\n\0\x08\"accept\"", "Foreign"),
        (b"otela-gate/1\n\xff\xff", "Foreign"),
        (b"otela-gate/1\n\0\x01{", "Foreign"),
    ] {
        assert_eq!(verdict(bytes).await, expected);
    }
}
