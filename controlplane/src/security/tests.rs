use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::table::{Known, Record, Standings};

const RELEASE_KEY: Bytes32 = [1; 32];
const DIGEST: Bytes32 = [2; 32];

fn holding(secrets: &[&str]) -> Security {
    Security {
        mesh_secrets: secrets.iter().map(|it| it.to_string()).collect(),
        ..Security::default()
    }
}

fn known(id: PeerId, identity_attestation: Option<IdentityAttestation>) -> Known {
    let record = Record {
        identity_attestation,
        ..Record::default()
    };
    Known {
        id,
        incarnation: 1,
        left: false,
        record: Arc::new(record),
    }
}

#[test]
fn nodes_that_share_any_secret_admit_each_other() {
    let (a, b) = (PeerId::random(), PeerId::random());
    let verdict = |judge: &[&str], judged: &[&str]| {
        holding(judge).admit(a, b, &holding(judged).credentials(b, a))
    };
    assert_eq!(verdict(&["old"], &["new", "old"]), Ok(()));
    assert_eq!(verdict(&["new", "old"], &["old"]), Ok(()));
    assert_eq!(verdict(&[], &["old"]), Ok(()));
    assert_eq!(verdict(&["new"], &["old"]), Err(Denial::WrongSecret));
    assert_eq!(verdict(&["c"], &["a", "b", "c"]), Err(Denial::WrongSecret));
    assert_eq!(verdict(&["new"], &[]), Err(Denial::NoSecret));
}

#[test]
fn a_proof_serves_one_peer_towards_one_other_and_hides_the_secret() {
    let [member, receiver, third] = [(); 3].map(|()| PeerId::random());
    let security = holding(&["open sesame"]);
    let shown = security.credentials(member, receiver);
    assert_eq!(security.admit(receiver, member, &shown), Ok(()));
    for (judge, bearer) in [(member, receiver), (third, receiver), (receiver, third)] {
        let verdict = security.admit(judge, bearer, &shown);
        assert_eq!(verdict, Err(Denial::WrongSecret));
    }
    assert!(!json!(shown).to_string().contains("sesame"));
    for proof in ["", "zz", &shown.proofs[0][..32]] {
        let cut = serde_json::from_value(json!({"proofs": [proof]})).unwrap();
        assert!(security.admit(receiver, member, &cut).is_err());
    }
}

#[test]
fn a_build_needs_a_trusted_signature_on_every_field_and_no_revocation() {
    let mut security = Security {
        require_signed_binary: true,
        trusted_build_keys: vec![wallet::public_key(&RELEASE_KEY)],
        ..Security::default()
    };
    let build = BuildAttestation::sign(&RELEASE_KEY, &DIGEST, "1.0", "abc");
    assert_eq!(security.check_build(Some(&build)), Ok(()));
    assert_eq!(security.check_build(None), Err(Denial::UnsignedBuild));

    let other = BuildAttestation::sign(&[3; 32], &[4; 32], "2.0", "def");
    let verdict = security.check_build(Some(&other));
    assert_eq!(verdict, Err(Denial::UntrustedBuild));
    for (field, value) in json!(other).as_object().unwrap() {
        let mut mixed = json!(build);
        mixed[field] = value.clone();
        let verdict = security.check_build(Some(&serde_json::from_value(mixed).unwrap()));
        assert_eq!(verdict, Err(Denial::UnsignedBuild), "{field}");
    }
    security.revoked_builds.push(DIGEST);
    let verdict = security.check_build(Some(&build));
    assert_eq!(verdict, Err(Denial::RevokedBuild));
}

#[test]
fn trust_follows_the_wallet_and_a_copied_attestation_gives_none() {
    let (own, friend, stranger) = ([1; 32], [2; 32], [3; 32]);
    let mut standings = Standings::new(&Security {
        wallet: Some(own),
        trusted_wallets: vec![wallet::public_key(&friend)],
        ..Security::default()
    });
    let id = PeerId::random();
    for (wallet, level) in [(own, 2), (friend, 2), (stranger, 1)] {
        let attestation = Some(IdentityAttestation::sign(&wallet, id, 7));
        assert_eq!(standings.of(&known(id, attestation.clone())).trust, level);
        assert_eq!(standings.of(&known(PeerId::random(), attestation)).trust, 0);
    }
    assert_eq!(standings.of(&known(id, None)).trust, 0);
}

#[test]
fn an_attestation_in_opentelas_format_is_valid_until_a_field_changes() {
    let peer = "QmdoJD5rVr2icYhHmevtnmvYcEjmMLowJM8GPAKmZNka7X";
    let mut example = json!({
        "peer_id": peer,
        "wallet_pubkey": "9VMqTbzWzv4T8Y6sk8oopessZq1vcUWS5LbgDymZRkoa",
        "timestamp": 1767225600,
        "signature": "0yG+oOlXhXJHsfaLJgizFz+2x4WepCW8HD2MSW/o9a0u7BkGJNrgSjgGkx9k7Wn8hvEOEQb4CbD+GnR9xrkaCQ==",
    });
    let trust = |example: &serde_json::Value| {
        let attestation = serde_json::from_value(example.clone()).unwrap();
        let node = known(peer.parse().unwrap(), attestation);
        Standings::new(&Security::default()).of(&node).trust
    };
    assert_eq!(trust(&example), 1);
    example["timestamp"] = json!(1767225601);
    assert_eq!(trust(&example), 0);
}

#[test]
fn a_judged_record_is_not_kept_alive() {
    let mut standings = Standings::new(&Security::default());
    let node = known(PeerId::random(), None);
    let record = Arc::downgrade(&node.record);
    standings.of(&node);
    drop(node);
    standings.sweep();
    assert!(record.upgrade().is_none());
}
