//! The container file and the Kubernetes manifests, without a container or a cluster.

use std::fs;
use std::time::Duration;

use otela_common::yaml;
use serde_json::Value;
use tempfile::TempDir;

use crate::files::{Checked, SECRET, read};
use crate::network::Switch;
use crate::sites::{NAME_SERVER, WORKER, deployed, name_server, worker_on};
use crate::support::{Node, Process, Request, Setup, otela, wait_until};

#[test]
fn the_images_command_is_a_head() {
    let file = read("Containerfile");
    let line = file.lines().find_map(|line| line.strip_prefix("CMD "));
    let arguments: Vec<String> = serde_json::from_str(line.unwrap()).unwrap();
    let home = TempDir::new().unwrap();
    let checked = Checked::run(otela(home.path()).args(arguments));
    assert_eq!(checked.get("role"), "head");
}

/// Every scalar becomes a string.
fn to_json(node: yaml::Node) -> Value {
    match node.value {
        yaml::Value::Null => Value::Null,
        yaml::Value::Text(text) => text.into(),
        yaml::Value::List(items) => items.into_iter().map(to_json).collect(),
        yaml::Value::Map(pairs) => pairs.into_iter().map(|(k, v)| (k, to_json(v))).collect(),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// What the kubelet would give the StatefulSet's pods, with a folder in place of `/etc/otela`.
struct Pods {
    spec: Value,
    settings: String,
    api_key: String,
    etc: TempDir,
}

impl Pods {
    fn new() -> Self {
        let manifests = read("kubernetes/heads.yaml");
        let find = |kind: &str| {
            let documents = manifests.split("\n---\n");
            let mut objects = documents.map(|it| to_json(yaml::parse(it).unwrap()));
            objects.find(|object| object["kind"] == kind).unwrap()
        };
        let mut pods = Self {
            spec: find("StatefulSet")["spec"]["template"]["spec"].take(),
            settings: String::new(),
            api_key: String::new(),
            etc: TempDir::new().unwrap(),
        };
        pods.settings = pods.moved(text(&find("ConfigMap")["data"]["cfg.yaml"]));
        fs::write(pods.mounted("settings", "cfg.yaml"), &pods.settings).unwrap();
        let mut create = otela(pods.etc.path());
        create.args(["keys", "create", "--name", "first", "--file"]);
        let output = Process::run(create.arg(pods.mounted("keys", "api-keys.json")));
        let mut words = output.split_whitespace();
        let key = words.find(|word| word.starts_with(otela_dataplane::KEY_PREFIX));
        pods.api_key = key.unwrap().to_owned();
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

    fn mounted(&self, volume: &str, file: &str) -> String {
        let mount = self.list("volumeMounts").find(|it| it["name"] == volume);
        let folder = self.moved(text(&mount.unwrap()["mountPath"]));
        fs::create_dir_all(&folder).unwrap();
        format!("{folder}/{file}")
    }

    fn variables(&self, pod: &str) -> Vec<(&str, String)> {
        let mut known: Vec<(&str, String)> = Vec::new();
        for entry in self.list("env") {
            let value = if let Some(value) = entry["value"].as_str() {
                (known.iter()).fold(value.to_owned(), |value, (name, earlier)| {
                    value.replace(&format!("$({name})"), earlier)
                })
            } else if entry["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.name" {
                pod.to_owned()
            } else {
                assert!(entry["valueFrom"]["secretKeyRef"].is_object());
                SECRET.to_owned()
            };
            known.push((text(&entry["name"]), value));
        }
        known
    }

    fn setup(&self, pod: &str) -> Setup {
        let setup = deployed(Setup::new(pod)).config(&self.settings);
        // The tests read a node's ID from its plain log.
        let setup = setup.set("production_logging", false);
        (self.variables(pod).iter()).fold(setup, |setup, (name, value)| setup.env(name, value))
    }

    fn probe(&self, name: &str) -> &str {
        text(&self.container()[name]["httpGet"]["path"])
    }
}

#[test]
fn the_pods_settings_are_valid_and_kubernetes_waits_for_their_drain() {
    let pods = Pods::new();
    let mut start = otela(pods.etc.path());
    start.args(pods.list("args").map(|word| pods.moved(text(word))));
    let checked = Checked::run(start.envs(pods.variables("otela-head-1")));
    assert_eq!(checked.get("public-addr"), "otela-head-1.example.org");
    let patience = text(&pods.spec["terminationGracePeriodSeconds"]);
    assert!(checked.longest_stop() < Duration::from_secs(patience.parse().unwrap()));
}

#[test]
#[ignore = "needs root, iproute2 and dnsmasq"]
fn the_pods_find_each_other_pass_their_probes_and_keep_their_ids() {
    let (pods, network) = (Pods::new(), Switch::new("cluster"));
    let places = [
        ("otela-head-0", "203.0.113.10"),
        ("otela-head-1", "203.0.113.11"),
    ];
    let records =
        places.map(|(pod, ip)| format!("--host-record={pod}.otela-heads,{pod}.example.org,{ip}"));
    let _dns = name_server(&network.host(NAME_SERVER), &records);
    let hosts = [places[0].1, places[1].1, WORKER].map(|ip| network.host(ip));
    hosts.iter().for_each(|it| it.use_name_server(NAME_SERVER));
    let start = |index: usize| {
        hosts[index].run(|| {
            let head = pods.setup(places[index].0).start();
            head.get(pods.probe("livenessProbe")).expect(200);
            head
        })
    };
    let serves = |index: usize, head: &Node| {
        hosts[index].run(|| {
            wait_until("the pod is ready", || {
                head.get(pods.probe("readinessProbe")).status == 200
            });
            let chat = Request::chat("m").bearer(&pods.api_key);
            wait_until("it serves", || head.send(&chat).status == 200);
            head.chat("m").expect(401);
        });
    };

    let (first, second) = (start(0), start(1));
    assert_ne!(first.id, second.id);
    // It is told only of one head, so the other serves only if the heads have met.
    let list = "http://otela-head-0.example.org:8092/v1/dnt/bootstraps";
    let _worker = worker_on(&hosts[2], "m", |setup| {
        let setup = setup.flag("bootstrap.addr", list);
        setup.set("mesh.secret", SECRET)
    });
    serves(0, &first);
    serves(1, &second);

    let id = first.id.clone();
    drop(first);
    let replacement = start(0);
    assert_eq!(replacement.id, id);
    serves(0, &replacement);
}
