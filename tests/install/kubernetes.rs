//! The Kubernetes manifests, without a cluster.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use otela_common::yaml;
use serde_json::Value;
use tempfile::TempDir;

use super::files::{Checked, manual, mesh_secret, prepare_by_manual, read};
use super::https::{STRANGER, named_hosts};
use crate::support::network::Switch;
use crate::support::sites::{WORKER, worker_on};
use crate::support::{Authority, Home, Process, otela, wait_until};

const NAMES: [&str; 2] = ["otela-head-0.example.org", "otela-head-1.example.org"];

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// What the kubelet would give the StatefulSet's pods, with a folder in place of `/etc/otela`.
struct Pods {
    spec: Value,
    authority: Authority,
    api_key: String,
    etc: TempDir,
}

impl Pods {
    fn new() -> Self {
        let manifests = read("kubernetes/heads.yaml");
        let find = |kind: &str| {
            let documents = manifests.split("\n---\n");
            let mut objects =
                documents.map(|it| yaml::parse(it, &|line| line.to_string()).unwrap().to_json());
            objects.find(|object| object["kind"] == kind).unwrap()
        };
        let mut pods = Self {
            spec: find("StatefulSet")["spec"]["template"]["spec"].take(),
            authority: Authority::new(),
            api_key: String::new(),
            etc: TempDir::new().unwrap(),
        };
        let settings = pods.moved(text(&find("ConfigMap")["data"]["cfg.yaml"]));
        let folder = pods.mounted("otela-head", "/configMap/name");
        folder.write("cfg.yaml", settings);
        let tls = pods.secret("otela-tls");
        pods.authority.install(&NAMES, &tls, ["tls.crt", "tls.key"]);

        let desk = TempDir::new().unwrap();
        pods.api_key = prepare_by_manual("Kubernetes", desk.path());
        let words = manual("Kubernetes").split_whitespace();
        for file in words.filter_map(|it| it.strip_prefix("--from-file=")) {
            let name = Path::new(file).file_name().unwrap();
            fs::copy(desk.path().join(file), pods.secret("otela-head").join(name)).unwrap();
        }
        pods
    }

    fn container(&self) -> &Value {
        &self.spec["containers"][0]
    }

    fn list(&self, field: &str) -> impl Iterator<Item = &Value> {
        self.container()[field].as_array().unwrap().iter()
    }

    fn moved(&self, text: &str) -> String {
        text.replace("/etc/otela", self.etc.path().to_str().unwrap())
    }

    /// The folder of the volume that has `name` at the JSON pointer `source`.
    fn mounted(&self, name: &str, source: &str) -> PathBuf {
        let mut volumes = self.spec["volumes"].as_array().unwrap().iter();
        let volume = volumes.find(|it| it.pointer(source).is_some_and(|it| it == name));
        let volume = &volume.unwrap()["name"];
        let mount = self.list("volumeMounts").find(|it| it["name"] == *volume);
        let folder = self.moved(text(&mount.unwrap()["mountPath"]));
        fs::create_dir_all(&folder).unwrap();
        folder.into()
    }

    fn secret(&self, name: &str) -> PathBuf {
        self.mounted(name, "/secret/secretName")
    }

    fn variables(&self, pod: &str) -> Vec<(&str, String)> {
        let mut known: Vec<(&str, String)> = Vec::new();
        for entry in self.list("env") {
            let value = if let Some(value) = entry["value"].as_str() {
                (known.iter()).fold(value.to_owned(), |value, (name, earlier)| {
                    value.replace(&format!("$({name})"), earlier)
                })
            } else {
                assert_eq!(entry["valueFrom"]["fieldRef"]["fieldPath"], "metadata.name");
                pod.to_owned()
            };
            known.push((text(&entry["name"]), value));
        }
        known
    }

    fn command(&self, index: usize) -> Command {
        let mut start = otela(self.etc.path());
        start.args(self.list("args").map(|word| self.moved(text(word))));
        start.envs(self.variables(&format!("otela-head-{index}")));
        start.env("SSL_CERT_FILE", self.authority.root());
        start
    }

    /// Starts a pod in this thread's namespaces, where nothing of its own can then be written.
    /// Also returns its peer ID.
    fn start(&self, index: usize) -> (Process, String) {
        let mut mount = Command::new("mount");
        Process::run(
            mount
                .args(["--bind", "-o", "ro"])
                .args([self.etc.path(); 2]),
        );
        let mut head = Process::spawn(NAMES[index], &mut self.command(index));
        let line = head.wait_for_log("Server started: id=");
        let id = line.chars().take_while(char::is_ascii_alphanumeric);
        (head, id.collect())
    }

    fn probe(&self, name: &str) -> &str {
        text(&self.container()[name]["httpGet"]["path"])
    }
}

#[test]
fn the_pods_settings_are_valid_and_kubernetes_waits_for_their_drain() {
    let pods = Pods::new();
    let checked = Checked::run(&mut pods.command(1));
    assert_eq!(checked.get("public-addr"), NAMES[1]);
    let patience = text(&pods.spec["terminationGracePeriodSeconds"]);
    assert!(checked.longest_stop() < Duration::from_secs(patience.parse().unwrap()));
}

#[test]
#[ignore = "needs root, iproute2, dnsmasq and curl"]
fn the_pods_find_each_other_pass_their_probes_serve_only_keys_over_https_and_keep_their_ids() {
    let (pods, network) = (Pods::new(), Switch::new("cluster"));
    let addresses = ["203.0.113.10", "203.0.113.11"];
    let names = [0, 1].map(|it| (NAMES[it], addresses[it]));
    let all = [addresses[0], addresses[1], WORKER, STRANGER];
    let (_dns, hosts) = named_hosts(&network, &names, all);
    let start = |index: usize| hosts[index].run(|| pods.start(index));
    let serves = |index: usize| {
        let plain = format!("http://{}:8092", addresses[index]);
        let kubelet = pods.authority.caller(&hosts[3], plain);
        assert_eq!(kubelet.status(pods.probe("livenessProbe"), &[]), 200);
        wait_until("the pod is ready", || {
            kubelet.status(pods.probe("readinessProbe"), &[]) == 200
        });
        let secure = format!("https://{}:8092", NAMES[index]);
        let client = pods.authority.caller(&hosts[3], secure);
        client.wait_until_served(&pods.api_key);
        client.expect_closed();
        assert_eq!(kubelet.chat(&pods.api_key), 403);
    };

    let ((first, id), (_second, other_id)) = (start(0), start(1));
    assert_ne!(id, other_id);
    // It is told only of one head, so the other serves only if the heads have met.
    let list = format!("https://{}:8092/v1/dnt/bootstraps", NAMES[0]);
    let secret = mesh_secret(&pods.secret("otela-head"));
    let _worker = worker_on(&hosts[2], "m", |setup| {
        let setup = setup.by_default().flag("bootstrap.addr", &list);
        (setup.env("OF_MESH_SECRET", &secret)).env("SSL_CERT_FILE", &pods.authority.root())
    });
    serves(0);
    serves(1);

    drop(first);
    let (_replacement, new_id) = start(0);
    assert_eq!(new_id, id);
    serves(0);
}
