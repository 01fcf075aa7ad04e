//! `clusters`, `presets`, `validate` and `render`: the commands that connect nowhere.

use std::path::Path;

use super::JobArgs;
use crate::config::{Cluster, Directory, Runtime};
use crate::error::{Error, Result, conclude};
use crate::fleet::Fleet;
use crate::heads::Heads;
use crate::job::{render_edf, render_script};
use crate::output::{self, say, warn};
use crate::site::Binary;
use crate::yaml::Document;

#[derive(clap::Args)]
pub(crate) struct RenderArgs {
    #[command(flatten)]
    job: JobArgs,
    /// Print enroot's environment file instead
    #[arg(long)]
    edf: bool,
}

pub(crate) fn clusters(directory: &Directory) -> Result<()> {
    let (names, folder) = (directory.names()?, directory.path().display());
    if names.is_empty() {
        say!("No clusters found in {folder}");
        return Ok(());
    }
    say!("Clusters ({folder}):");
    for name in names {
        match directory.read(&name) {
            Ok((cluster, _)) => {
                let (arch, runtime) = (cluster.arch, &cluster.container.runtime);
                say!(
                    "  {name}  ({arch}, {runtime})  presets: {}",
                    cluster.preset_names()
                );
            }
            Err(error) => say!("  {name}  ERROR: {error}"),
        }
    }
    Ok(())
}

pub(crate) fn presets(directory: &Directory, name: &str) -> Result<()> {
    let cluster = directory.load(name)?;
    say!("Presets for {name}:");
    for preset in &cluster.presets {
        let [partition, account] =
            [&preset.partition, &preset.account].map(|name| name.as_deref().unwrap_or("(default)"));
        let (gpus, nodes, time) = (&preset.gpus, preset.nodes, &preset.time);
        let plural = if nodes == 1 { "" } else { "s" };
        say!("  {}", preset.name);
        say!("    partition: {partition}  account: {account}");
        say!("    gpus: {gpus}  {nodes} node{plural}  time: {time}");
        if let Some(cpus) = preset.cpus_per_task {
            say!("    cpus_per_task: {cpus}");
        }
        if !preset.extra_sbatch.is_empty() {
            say!("    extra: {}", preset.extra_sbatch.join(", "));
        }
    }
    Ok(())
}

pub(crate) fn validate(directory: &Directory, file: Option<&Path>) -> Result<()> {
    if let Some(file) = file {
        let kind = validate_file(directory, &Document::open(file)?)?;
        say!("{}: a valid {kind} file", file.display());
        return Ok(());
    }
    let mut all_valid = true;
    for name in directory.some_names()? {
        match directory.load(&name) {
            Ok(cluster) => {
                warn_of_what_is_lacking(&cluster);
                say!("{name}: a valid cluster file");
            }
            Err(error) => {
                output::complain(format_args!("error: {error}"));
                all_valid = false;
            }
        }
    }
    conclude(all_valid)
}

fn validate_file(directory: &Directory, document: &Document) -> Result<&'static str> {
    document.refuse_empty()?;
    let has = |key| document.root().get(key).is_written();
    let sections = [
        "ssh",
        "arch",
        "binary",
        "relay",
        "worker",
        "container",
        "presets",
    ];
    let is_cluster = !has("deployments") && sections.into_iter().any(has);
    let (kind, clusters, warnings) = if has("heads") {
        Heads::read(document)?;
        ("heads", Vec::new(), document.take_warnings())
    } else if is_cluster {
        (
            "cluster",
            vec![Cluster::open(document)?],
            document.take_warnings(),
        )
    } else {
        let fleet = Fleet::read(document, directory)?;
        ("fleet", fleet.clusters, fleet.warnings)
    };
    warnings.iter().for_each(warn);
    clusters.iter().for_each(warn_of_what_is_lacking);
    Ok(kind)
}

/// Files are often checked on a machine that lacks the binary and the mesh secret.
fn warn_of_what_is_lacking(cluster: &Cluster) {
    binary_or_warning(cluster);
    cluster.check_mesh_secret().unwrap_or_else(warn);
}

fn binary_or_warning(cluster: &Cluster) -> Option<Binary> {
    Binary::open(cluster, None).map_err(warn).ok()
}

pub(crate) fn render(directory: &Directory, args: &RenderArgs) -> Result<()> {
    let (cluster, deployment) = args.job.load(directory)?;
    let text = match &cluster.container.runtime {
        Runtime::Enroot { image, .. } if args.edf => render_edf(&cluster, image),
        _ if args.edf => return Err(Error::Usage("--edf needs `runtime: enroot`".into())),
        _ => {
            let binary = binary_or_warning(&cluster);
            let tag = deployment.tag(None, &cluster, binary.as_ref().map_or("none", Binary::id));
            let bootstraps = match &cluster.relay {
                Some(relay) => {
                    let first = relay.multiaddr(relay.peer_id.as_deref().unwrap_or("RELAY_ID"));
                    let second = relay.second().map(|it| it.multiaddr("SECOND_RELAY_ID"));
                    [first].into_iter().chain(second).collect()
                }
                None => cluster.bootstraps.clone(),
            };
            render_script(&cluster, &deployment, &tag, &bootstraps)
        }
    };
    output::write(text.as_bytes());
    Ok(())
}
