//! What is asked of SLURM and of heads, with scripts in place of SLURM's commands.

use std::os::unix::process::CommandExt;
use std::process::Command;

use super::desk::{Desk, OWN_TOKEN, START, fail};
use crate::support::{Process, Request, Setup, assert_has, create_key, free_port, wait_until};

#[test]
fn sbatch_variables_give_defaults_and_override_no_directive() {
    let desk = Desk::with_local_cluster();
    desk.write(
        "home/.bash_profile",
        "export SBATCH_{ACCOUNT,ARRAY_INX,CLUSTERS,CONSTRAINT,ERROR,GPUS,GPUS_PER_NODE,JOB_NAME,\
         MEM_PER_NODE,OUTPUT,PARTITION,QOS,RESERVATION,SIGNAL,THREADS_PER_CORE,TIMELIMIT,WAIT}=1 \
         SBATCH_GRES=gpu:1",
    );
    let extra = "--qos high, -Ca100, --mem=9G, '--threads-per-core=2 # no --account, never --wait'";
    desk.configure("\"#SBATCH --nodelist=n1\"", extra);
    let sbatch = "echo \"${!SBATCH_@}\" >~/variables; echo '12;alpha'; echo GPU hours left: 500";
    desk.script("bin/sbatch", sbatch);
    let said = desk.run(START);
    assert_has(&said, "Submitted job 12 on alpha");
    assert_eq!(
        desk.read("home/variables"),
        "SBATCH_ACCOUNT SBATCH_RESERVATION\n"
    );
}

#[test]
fn a_head_with_api_keys_is_asked_with_its_admin_token() {
    let desk = Desk::with_local_cluster();
    let head = Setup::head()
        .set("security.admin_token", "the-admin-token")
        .start();
    create_key(&head, "app");
    let labels = "labels: {fleet_cluster: alpha, fleet_job: '7'}";
    let _worker = head.add_worker_with("m", |setup| setup.config(labels));
    // Only the head knows that this job serves.
    let job = "opentela-b-1|7|RUNNING|0:10|1:00|0:50|n1|None|\
               otela-fleet/1,cluster=alpha,content=0,binary=0,phase=loading";
    desk.script("bin/squeue", &format!("echo '{job}'"));
    desk.write("fleets/token", "\u{feff}the-admin-token\r\n");
    desk.write("wrong", "another-token\n");
    desk.write("empty", "\n");
    let url = head.url();
    let file = format!("head: {url}\nadmin_token_file: token\ndeployments: []\n");
    desk.write("fleets/prod.yaml", &file);

    let (filed, given) = (
        "status --fleet fleets/prod.yaml",
        format!("status --head {url}"),
    );
    assert_has(&desk.run(filed), "n1  serving\n");
    let said = desk.run(&format!("{given} --admin-token-file fleets/token"));
    assert_has(&said, "n1  serving\n");
    desk.fails(&given, "it needs its admin token");
    desk.write(OWN_TOKEN, "the-admin-token\n");
    assert_has(&desk.run(&given), "n1  serving\n");
    // A proxy would carry it off this machine.
    let mut proxied = desk.command(&given);
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    Process::run(proxied.env(
        "HTTP_PROXY",
        format!("http://{}", proxy.local_addr().unwrap()),
    ));
    let said = fail(
        desk.command(&given)
            .env("OF_SECURITY_ADMIN_TOKEN", "another"),
    );
    assert_has(
        &said,
        "refuses the admin token; OF_SECURITY_ADMIN_TOKEN must",
    );
    for (file, complaint) in [
        ("wrong", "it refuses the admin token"),
        ("empty", "empty must hold the admin token"),
        ("absent", "cannot use absent"),
    ] {
        desk.fails(&format!("{filed} --admin-token-file {file}"), complaint);
    }

    let entry =
        "{cluster: alpha, backend: b, cmd: c, preset: small, model: new, replicas: {max: 1}}";
    desk.edit("fleets/prod.yaml", "[]", &format!("[{entry}]"));
    let wish = Request::chat("new").bearer("the-admin-token");
    assert_ne!(head.send(&wish).status, 200);
    desk.script("bin/sbatch", "echo 8");
    let mut watch = desk.spawn("apply fleets/prod.yaml --watch --interval 100ms");
    watch.wait_for_log("scaling new from 0 to 1");
    assert!(!watch.log().contains("token"), "{}", watch.log());
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn no_token_goes_to_a_local_port_that_another_account_holds() {
    let (desk, port) = (Desk::with_local_cluster(), free_port());
    desk.write(OWN_TOKEN, "the-admin-token");
    let mut listen = Command::new("busybox");
    listen.args(["nc", "-ll", "-p", &port.to_string(), "-e", "sh", "-c"]);
    listen.arg("cat >&2; echo closed >&2").uid(4343);
    let other = Process::spawn("other", &mut listen);
    wait_until("it listens", || !other.listeners().is_empty());
    let status = format!("status --head http://127.0.0.1:{port}");
    for command in [&format!("{status} --admin-token-file {OWN_TOKEN}"), &status] {
        desk.fails(command, "another account (uid 4343) holds");
    }
    wait_until("both calls are over", || other.log() == "closed\nclosed\n");
}

#[test]
fn waiting_ends_when_slurm_holds_the_job_after_a_failed_launch() {
    let desk = Desk::with_local_cluster();
    let job = "opentela-b-1|12|PENDING|0:00|1:00|1:00||launch failed requeued held|\
               otela-fleet/1,cluster=alpha,content=0,binary=0";
    desk.script("bin/sbatch", "touch ~/submitted; echo 12");
    desk.script(
        "bin/squeue",
        &format!("[ ! -e ~/submitted ] || echo '{job}'"),
    );
    desk.fails(
        &format!("{START} --wait"),
        "SLURM holds job 12 after a failure (launch failed",
    );
}

#[test]
fn a_submission_without_a_secret_leaves_it_to_the_job_that_waits() {
    let desk = Desk::with_local_cluster();
    desk.configure(
        "container:",
        "container:\n  env_from_host: [HF_TOKEN, OTHER]",
    );
    // The queue lists the first job under the comment that its script asks for.
    let note_comment = r#"grep -oP -m 1 'otela-fleet/1,[^"]*' "${@: -1}" >~/comment"#;
    desk.script("bin/sbatch", &format!("{note_comment}; echo 1"));
    let job = "opentela-b-1|1|PENDING|0:00|1:00|1:00||Priority|$(<~/comment)";
    desk.script(
        "bin/squeue",
        &format!("[ ! -e ~/comment ] || echo \"{job}\""),
    );
    let start = || desk.command(START);
    Process::run(start().envs([("HF_TOKEN", "kept"), ("OTHER", "old")]));
    Process::run(start().env("OTHER", "new"));
    let mut show = Command::new("sh");
    show.args(["-c", "cat opentela/fleet/clusters/alpha/content-*/secrets*"]);
    let stored = Process::run(show.current_dir(desk.path("home")));
    assert_eq!(
        stored.replace('\'', ""),
        "pass HF_TOKEN kept\npass OTHER new\n"
    );
}
