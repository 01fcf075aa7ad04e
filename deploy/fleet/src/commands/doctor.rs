//! `doctor`: checks from the login node what a job will need. It submits and installs nothing.

use std::path::Path;

use super::fleet_file;
use crate::config::{Cluster, Directory, Preset, Runtime};
use crate::error::{Error, Result, conclude};
use crate::fleet::Fleet;
use crate::head::HEAD_URL;
use crate::job::{Deployment, load_modules, render_script};
use crate::output::say;
use crate::shell::quote;
use crate::site::{Binary, Effort, RelayState, Site};
use crate::slurm::{Job, parse_time};

#[derive(Default)]
struct Report {
    has_failed: bool,
}

impl Report {
    fn add(&mut self, what: &str, outcome: Result<String>) {
        self.has_failed |= outcome.is_err();
        match outcome {
            Ok(detail) => say!("  ok    {what}: {detail}"),
            Err(error) => say!("  FAIL  {what}: {}", error.to_string().replace('\n', "; ")),
        }
    }
}

pub(crate) fn run(directory: &Directory, name: &str, fleet: Option<&Path>) -> Result<()> {
    let cluster = &directory.load(name)?;
    let mut report = Report::default();
    say!("=== {} ===", cluster.name);
    let binary = Binary::open(cluster, None);
    report.add(
        "binary",
        binary.map(|_| cluster.local_binary.display().to_string()),
    );
    let mesh = cluster
        .check_mesh_secret()
        .map(|()| match cluster.is_open() {
            true => "open to anyone, as the cluster file asks".into(),
            false => "closed by its secret".into(),
        });
    report.add("mesh", mesh);
    match fleet_file(fleet).map(|file| Fleet::open(file, directory)) {
        Some(Ok(fleet)) => {
            for entry in fleet.entries_on(name) {
                if let Some(cause) = fleet.misfit(entry) {
                    report.add(
                        &format!("entry at {}", entry.place),
                        Err(Error::Usage(cause)),
                    );
                }
            }
        }
        Some(Err(error)) => report.add("fleet file", Err(error)),
        None => {}
    }
    if cluster.any_host != cluster.host {
        report.add(
            "ssh",
            Site::connect_anywhere(cluster).map(|_| cluster.any_host.clone()),
        );
    }
    match Site::connect(cluster, Effort::Full) {
        Ok(mut site) => check_site(&mut site, cluster, &mut report),
        Err(error) => report.add("ssh", Err(error)),
    }
    conclude(!report.has_failed)
}

fn check_site(site: &mut Site, cluster: &Cluster, report: &mut Report) {
    report.add("ssh", Ok(cluster.host.clone()));
    let arch = site.check_arch(cluster).map(|matches| match matches {
        true => cluster.arch.to_string(),
        false => format!(
            "the login node differs; the compute nodes must be {}",
            cluster.arch
        ),
    });
    report.add("architecture", arch);
    let (jobs, slurm) = match site.queue() {
        Ok(jobs) => (jobs, site.run("sbatch --version")),
        Err(error) => (Vec::new(), Err(error)),
    };
    let has_slurm = slurm.is_ok();
    report.add("SLURM", slurm);
    for Job { id, reason, .. } in jobs.iter().filter(|job| job.is_barred()) {
        let cause = format!("SLURM cannot start it ({reason})");
        report.add(&format!("job {id}"), Err(Error::Failed(cause)));
    }
    for preset in cluster.presets.iter().filter(|_| has_slurm) {
        report.add(
            &format!("preset {}", preset.name),
            try_preset(site, cluster, preset),
        );
    }
    report.add("runtime", check_runtime(site, cluster));
    if let Some(relay) = &cluster.relay {
        let state = match site.relay_trouble(cluster) {
            Ok(Some(trouble)) => Err(Error::Failed(trouble)),
            _ => site.relay_state(cluster),
        };
        report.add(
            "relay",
            state.map(|state| format!("{state}, at {}", relay.host)),
        );
        report.add("logout", site.run("relay_outlives_login"));
    }
    if let Some(second) = cluster.second_relay() {
        let state = site
            .second_relay_state(&second)
            .and_then(|state| match state {
                RelayState::Unreachable(cause) => Err(Error::Failed(cause)),
                state => Ok(format!("{state}, at {}", second.host)),
            });
        report.add("second relay", state);
    }
    if cluster.bootstraps.is_empty() {
        let cause = "`relay.bootstrap` is empty; add a head's multiaddr";
        report.add("route", Err(Error::Usage(cause.into())));
    }
    for source in &cluster.bootstraps {
        let Some((host, port)) = tcp_endpoint(source) else {
            say!("  skip  route to {source}: it names no TCP port");
            continue;
        };
        let reached = site.run(&format!("reaches {} {port}", quote(&host)));
        let detail = match cluster.relay {
            Some(_) => "open",
            None => "open from the login node; with no relay, compute nodes need it too",
        };
        let is_open = reached.is_ok();
        report.add(
            &format!("route to {host} port {port}"),
            reached.map(|_| detail.into()),
        );
        if is_open && source.starts_with("https://") {
            let authority = quote(cluster.authority.as_deref().unwrap_or_default());
            let trust = site.run(&format!("trusts {} {authority}", quote(source)));
            report.add(&format!("certificate of {host}"), trust);
        }
    }
}

fn try_preset(site: &mut Site, cluster: &Cluster, preset: &Preset) -> Result<String> {
    let deployment = Deployment {
        backend: "doctor".into(),
        cmd: "true".into(),
        preset: preset.clone(),
        model: None,
    };
    let script = render_script(
        cluster,
        &deployment,
        &deployment.tag(None, cluster, "none"),
        &[],
    );
    let partitions = site.run("sinfo --all --noheader -o '%P|%a|%l|%s'");
    if let Some(cause) = partition_fault(preset, &partitions.unwrap_or_default()) {
        return Err(Error::Failed(cause));
    }
    site.run(&format!("try_submit {}", quote(script)))?;
    Ok("sbatch accepts it".into())
}

/// Why none of a preset's partitions would ever start its job, which `sbatch` accepts all the same.
/// Each of `sinfo`'s lines has a partition's name, state, time limit and range of nodes.
fn partition_fault(preset: &Preset, partitions: &str) -> Option<String> {
    let named = (preset.overridden("--partition", "-p")).or(preset.partition.as_deref());
    let time = preset.overridden("--time", "-t").unwrap_or(&preset.time);
    let asked = parse_time(time).filter(|time| !time.is_zero());
    let nodes = preset.node_count();
    let faults = partitions.lines().filter_map(|line| {
        let [marked, state, limit, sizes] = Vec::from_iter(line.split('|'))[..] else {
            return None;
        };
        let name = marked.trim_end_matches('*');
        let is_used = named.map_or(name != marked, |list| list.split(',').any(|it| it == name));
        let (least, most) = sizes.split_once('-').unwrap_or((sizes, sizes));
        let fault = if state != "up" {
            Some(format!("partition {name} is {state}"))
        } else if parse_time(limit).is_some_and(|limit| asked.is_none_or(|asked| asked > limit)) {
            Some(format!(
                "it asks for {time}, and partition {name} allows {limit}; lower its `time`"
            ))
        } else if !(least.parse().unwrap_or(0)..=most.parse().unwrap_or(u32::MAX)).contains(&nodes)
        {
            Some(format!(
                "it asks for {nodes} node(s), and partition {name} allows {sizes}"
            ))
        } else {
            None
        };
        is_used.then_some(fault)
    });
    faults.collect::<Option<Vec<_>>>()?.into_iter().next()
}

fn check_runtime(site: &mut Site, cluster: &Cluster) -> Result<String> {
    let check = match &cluster.container.runtime {
        Runtime::Apptainer {
            source: Some(_), ..
        } => "apptainer --version".into(),
        Runtime::Apptainer { sif_path, .. } => {
            format!("has_image {}; apptainer --version", sif_path.word())
        }
        Runtime::Enroot { .. } => "has_container_engine".into(),
        Runtime::None => "echo none".into(),
    };
    site.run(&format!("{}\n{check}", load_modules(cluster).join("\n")))
}

fn tcp_endpoint(source: &str) -> Option<(String, u16)> {
    match source.split('/').collect::<Vec<_>>()[..] {
        ["", _, host, "tcp", port, ..] => Some((host.into(), port.parse().ok()?)),
        [scheme, "", authority, ..] => {
            (HEAD_URL.parse)(&format!("{scheme}//{authority}"))?.host_and_port()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preset_that_no_partition_of_its_own_would_start_is_at_fault() {
        let partitions = "gpu*|up|2:00:00|1-infinite\nlong|up|infinite|2-8\noff|down|infinite|1";
        for (partition, time, nodes, expected) in [
            (None, "04:00:00", 1, Some("partition gpu allows 2:00:00")),
            (Some("gpu"), "02:00:00", 9, None),
            (Some("gpu,long"), "unlimited", 2, None),
            (Some("long"), "04:00:00", 1, Some("allows 2-8")),
            (Some("off"), "04:00:00", 1, Some("off is down")),
        ] {
            let preset = Preset {
                name: "p".into(),
                partition: partition.map(str::to_owned),
                account: None,
                time: time.into(),
                gpus: "1".into(),
                nodes,
                cpus_per_task: None,
                extra_sbatch: Vec::new(),
            };
            let fault = partition_fault(&preset, partitions);
            assert_eq!(fault.is_some(), expected.is_some(), "{fault:?}");
            assert!(fault.unwrap_or_default().contains(expected.unwrap_or("")));
        }
    }

    #[test]
    fn finds_the_tcp_port_of_each_kind_of_bootstrap() {
        for (source, expected) in [
            (
                "/ip4/203.0.113.1/tcp/43905/p2p/x",
                Some(("203.0.113.1", 43905)),
            ),
            ("/dns4/example.org/tcp/443/wss", Some(("example.org", 443))),
            (
                "https://example.org/v1/dnt/bootstraps?a",
                Some(("example.org", 443)),
            ),
            ("http://[2001:db8::1]:8092/x", Some(("2001:db8::1", 8092))),
            ("/ip4/203.0.113.1/udp/59820/quic-v1", None),
            ("dnsaddr://example.org", None),
        ] {
            let expected = expected.map(|(host, port)| (host.to_owned(), port));
            assert_eq!(tcp_endpoint(source), expected, "{source}");
        }
    }
}
