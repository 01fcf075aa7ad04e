//! The container file and the manual's command that runs it, without a container.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::files::{CONFIG, Checked, PAIR, manual, mesh_secret, prepare_by_manual, read};
use super::https::{STRANGER, named_hosts};
use crate::support::network::Switch;
use crate::support::sites::{HEAD, WORKER, worker_on};
use crate::support::{Authority, Process, otela};

const NAME: &str = "head.example.org";

/// The image's own command, with `volume` as its home.
fn image(volume: &Path) -> Command {
    let file = read("Containerfile");
    let line = file.lines().find_map(|line| line.strip_prefix("CMD "));
    let arguments: Vec<String> = serde_json::from_str(line.unwrap()).unwrap();
    let mut command = otela(volume);
    command.args(arguments);
    command
}

#[test]
fn the_images_command_is_a_head() {
    let volume = TempDir::new().unwrap();
    assert_eq!(Checked::run(&mut image(volume.path())).get("role"), "head");
}

#[test]
#[ignore = "needs root, iproute2, dnsmasq and curl"]
fn its_head_serves_only_keys_and_with_the_manuals_variables_only_over_https() {
    let (network, authority) = (Switch::new("public"), Authority::new());
    let (_dns, hosts) = named_hosts(&network, &[(NAME, HEAD)], [HEAD, WORKER, STRANGER]);
    let [here, gpu_host, outside] = hosts;
    let volume = TempDir::new().unwrap();
    let [plain, secure] =
        ["http", "https"].map(|it| authority.caller(&outside, format!("{it}://{NAME}:8092")));

    let mut head = here.run(|| Process::spawn("head", &mut image(volume.path())));
    head.wait_for_log("Workers join with: ");
    let id = head.wait_for_log("Server started: id=");
    let id = id.split_whitespace().next().unwrap();
    let secret = mesh_secret(&volume.path().join(CONFIG));
    assert!(!head.log().contains(&secret));
    let worker = worker_on(&gpu_host, "m", |setup| {
        let setup = setup.by_default().env("OF_MESH_SECRET", &secret);
        setup.flag("bootstrap.addr", format!("/ip4/{HEAD}/tcp/43905/p2p/{id}"))
    });
    plain.expect_closed();
    let key = prepare_by_manual("A container", volume.path());
    plain.wait_until_served(&key);
    plain.expect_closed();
    assert_eq!(worker.engine.call_count(), 1);

    head.kill();
    let etc = format!("{}/", volume.path().display());
    authority.install(&[NAME], &volume.path().join("tls"), PAIR);
    let words = manual("A container").split_whitespace();
    let variables = words.filter_map(|it| it.strip_prefix("--env=")?.split_once('='));
    let mut published = image(volume.path());
    published.envs(variables.map(|(name, value)| (name, value.replace("/etc/otela/", &etc))));
    let _head = here.run(|| Process::spawn("head", &mut published));
    secure.wait_until_served(&key);
    secure.expect_closed();
    assert_eq!(plain.chat(&key), 403);
}
