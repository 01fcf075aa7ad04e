use super::*;
use crate::config::Runtime;
use crate::config::tests::cluster_with;

fn deployment(cluster: &Cluster, cmd: &str) -> Deployment {
    Deployment {
        backend: "vllm".into(),
        cmd: cmd.into(),
        preset: cluster.presets[0].clone(),
        model: None,
    }
}

fn script(edits: &[(&str, &str)]) -> String {
    let cluster = cluster_with(edits);
    let deployment = deployment(&cluster, "serve");
    render_script(
        &cluster,
        &deployment,
        &deployment.tag(Some("prod"), &cluster, "b"),
        &[],
    )
}

#[test]
fn the_content_changes_with_what_a_job_is_made_of_and_nothing_else() {
    let content = |edits: &[(&str, &str)]| {
        let cluster = cluster_with(edits);
        deployment(&cluster, "serve").content(&cluster)
    };
    // Running jobs carry this value, so a release that changes it redeploys every fleet.
    let usual = "f3ec724ee942";
    assert_eq!(content(&[]), usual);
    for edit in [
        ("12:00:00", "11:00:00"),
        ("--exclusive", "--mem=1G"),
        ("engine:1", "engine:2"),
        ("CUDA/12", "CUDA/13"),
        ("/cache", "/other"),
        ("\"99\"", "98"),
    ] {
        assert_ne!(content(&[edit]), usual, "{edit:?}");
    }
    for edit in [
        ("nodes: 2", "nodes: 3"),
        ("host: alpha", "host: other"),
        ("12D3KooW...", "x"),
    ] {
        assert_eq!(content(&[edit]), usual, "{edit:?}");
    }
}

#[test]
fn directives_hold_no_tilde_no_null_and_the_time_as_typed() {
    let script = script(&[]);
    let directives: Vec<_> = script
        .lines()
        .filter_map(|line| line.strip_prefix("#SBATCH "))
        .collect();
    let expected = "--partition=gpu --time=12:00:00 --gpus-per-node=rtx_3090:1 --nodes=1 \
        --open-mode=append --exclusive --job-name=opentela-vllm-36ed0609 \
        --comment=otela-fleet/1,fleet=prod,cluster=alpha,content=f3ec724ee942,binary=b \
        --output=logs/opentela_%j.out --error=logs/opentela_%j.err";
    assert_eq!(directives.join(" "), expected);
}

#[test]
fn only_an_image_without_a_scheme_is_taken_from_docker() {
    assert!(script(&[]).contains("image=\"docker://example/engine:1\""));
    let oras = script(&[("example/engine:1", "oras://example.org/engine:1")]);
    assert!(oras.contains("image=\"oras://example.org/engine:1\""));
    let archive = script(&[("example/engine:1", "docker-archive:/images/engine.tar")]);
    assert!(archive.contains("image=\"docker-archive:/images/engine.tar\""));
}

#[test]
fn gpus_are_asked_for_only_once() {
    for (extra, asks_per_node) in [
        ("--gres=gpu:a100:4", false),
        ("--gres tmp:9G,gpu:1", false),
        ("--gres='gpu'", false),
        ("--gres=gpumem:20g", true),
        ("--exclusive # not --gres=gpu:4", true),
        ("--gres=tmp:9G --constraint=gpu", true),
    ] {
        let script = script(&[("--exclusive", extra)]);
        assert_eq!(script.contains("--gpus-per-node"), asks_per_node, "{extra}");
    }
}

#[test]
fn a_command_that_was_damaged_on_its_way_into_the_file_is_doubted() {
    let cluster = cluster_with(&[]);
    for (cmd, doubt) in [
        ("serve \\ --port $SERVICE_PORT", "has a space after"),
        ("serve \\ \n  --port $SERVICE_PORT", "has a space after"),
        ("serve\n  --port $SERVICE_PORT", "has a line that starts"),
        ("serve \u{2013}port $SERVICE_PORT", "has a long dash"),
        ("serve --port 8000", "does not mention"),
    ] {
        let said = deployment(&cluster, cmd).doubt(&cluster).unwrap();
        assert!(said.starts_with(doubt), "{cmd}: {said}");
    }
    let sound = "cd my\\ models\nserve \\\n  --port $SERVICE_PORT\n";
    assert_eq!(deployment(&cluster, sound).doubt(&cluster), None);
}

#[test]
fn a_skipped_partition_gets_no_tunnel() {
    let has_tunnel = |skipped| {
        let proxy = format!(
            "proxychains: {{enabled: true, ssh_key: k, proxy_target: gate, \
             skip_partitions: [{skipped}]}}\nsolana:"
        );
        script(&[("solana:", &proxy)]).contains("tunnel_target='gate'")
    };
    assert!(has_tunnel("cpu") && !has_tunnel("gpu"));
}

/// The keys, types and `$` rules are those of <https://docs.cscs.ch/software/container-engine/edf>.
/// The forms of an image and a mount are also those of `srun --help` with Pyxis.
#[test]
fn enroots_environment_file_follows_the_reference() {
    let edf = |image: &str| {
        let runtime =
            "enroot\n  edf_template: clariden_sglang.toml.j2\n  edf_remote_path: ~/e.toml";
        let cluster = cluster_with(&[
            ("apptainer\n", &format!("{runtime}\n")),
            ("example/engine:1", image),
            (
                "$TMPDIR/cache",
                "$TMPDIR/cache\n    ODD: 'a\"b\\c \\${X}'\n    COUNT: 4",
            ),
        ]);
        let Runtime::Enroot { image, .. } = &cluster.container.runtime else {
            panic!("expected enroot");
        };
        render_edf(&cluster, image).parse::<toml::Table>().unwrap()
    };
    let expected = r#"
        image = "example/engine:1"
        entrypoint = false
        mounts = ["${SCRATCH}:/scratch", "${SCRATCH}/models:${SCRATCH}/models", "/tmp:/run/otela-tmp"]
        [env]
        HF_HOME = "${SCRATCH}/models"
        CACHE = "${TMPDIR}/cache"
        ODD = 'a"b\c $${X}'
        COUNT = "4"
        [annotations.com.hooks.aws_ofi_nccl]
        enabled = "true"
        variant = "cuda-dl"
    "#;
    assert_eq!(edf("example/engine:1"), expected.parse().unwrap());
    for (written, reference) in [
        (
            "docker://example.org/team/engine:1",
            "example.org#team/engine:1",
        ),
        ("example.org#engine", "example.org#engine"),
        ("~/engine.sqsh", "${HOME}/engine.sqsh"),
        ("/images/engine.sqsh", "/images/engine.sqsh"),
    ] {
        assert_eq!(edf(written)["image"].as_str(), Some(reference));
    }
}

#[test]
fn enroot_works_in_a_home_that_is_mounted_and_takes_another_nccl_variant() {
    let runtime = "enroot\n  edf_template: clariden_sglang.toml.j2\n  edf_remote_path: ~/e.toml\n  \
                   nccl_variant: cuda12\n";
    let cluster = cluster_with(&[("apptainer\n", runtime), ("$SCRATCH:/scratch", "$HOME")]);
    let edf = render_edf(&cluster, &crate::shell::RemoteText::default());
    let edf = edf.parse::<toml::Table>().unwrap();
    assert_eq!(edf["workdir"].as_str(), Some("${HOME}"));
    let hook = &edf["annotations"]["com"]["hooks"]["aws_ofi_nccl"];
    assert_eq!(hook["variant"].as_str(), Some("cuda12"));
}
