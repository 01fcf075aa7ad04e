//! What reaches the engine, under each container runtime.

use std::process::Command;

use super::desk::{ENROOT, OTELA, fail, is_private};
use super::slurm::{OUTSIDE, World, sim, sim_on_socket, tools};
use crate::support::{MESH_SECRET, Process, assert_has};

const ODD: &str = r#"a, b=c 'd' "e" $(echo f) `echo g` \h;*"#;
const TOKEN: &str = "hf_secret'$(echo x)";

/// Starts a job with a module, awkward values and a secret, and checks what the engine gets.
fn values_arrive_unchanged(world: &World) {
    let desk = &world.desk;
    let profile =
        world.read("home/.bash_profile") + "module() { export LOADED=\"${LOADED-}$2,\"; }\n";
    world.write("home/.bash_profile", &(profile + "export -f module\n"));
    let odd = ODD.replace('\'', "''");
    let values = format!(
        "modules: [GCC, CUDA/12]\ncontainer:\n  env: {{ODD: '{odd}', CACHE: $SCRATCH/c}}\n  \
         env_from_host: [HF_TOKEN, UNSET]"
    );
    desk.configure("container:", &values);
    desk.configure("~/opentela/otela", "~/opentela/it's a $(true) `x`/otela");
    let report =
        "printenv ODD CACHE HF_TOKEN >$HF_HOME/seen; echo $LOADED $NNODES $UID >>$HF_HOME/seen";
    let engine = sim("m").replace("~/opentela/", "~/opentela/it*/");
    let mut start = world.start_job(&format!("{report}; {engine}"), "--preset small --wait");
    let said = Process::run(start.env("HF_TOKEN", TOKEN));
    let cache = world.path("scratch/c");
    let expected = format!("{ODD}\n{}\n{TOKEN}\nGCC,CUDA/12, 1 4242\n", cache.display());
    assert_eq!(world.read("scratch/models/seen"), expected);

    let processes = world.shell("ps -e -ww -o args=; scontrol show job 1");
    let logs = desk.run("logs alpha 1");
    for text in [said, processes, logs, desk.read("ssh.log")] {
        assert!(!text.contains("hf_secret"), "{text}");
    }
    let folders = ["home", "spool"].map(|name| world.path(name));
    let holders = Process::run(
        Command::new("grep")
            .args(["-rlI", "hf_secret"])
            .args(folders),
    );
    for file in holders.lines() {
        assert!(
            file.ends_with("/secrets-HF_TOKEN.sh") && is_private(file.as_ref()),
            "{file}"
        );
    }

    desk.run("stop alpha");
    world.wait_for_queue(&[]);
    Process::run(&mut world.start_job("next", "--preset held"));
    assert_eq!(world.shell("grep -rlI hf_secret . || true"), "");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn values_stay_data_without_a_container() {
    let world = World::start();
    world.desk.configure(
        "runtime: none",
        "runtime: none\n  hf_cache: $SCRATCH/models",
    );
    values_arrive_unchanged(&world);
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn with_the_relay_skipped_workers_join_through_the_sites_own() {
    let world = World::start();
    let relay = "setsid nohup ~/otela start --role relay --seed r --public-addr 10.77.0.10 \
                 --port 0 --udpport 0 --tcpport 4000 --bootstrap.addr";
    let relay = format!("OF_MESH_SECRET={MESH_SECRET} {relay}");
    std::fs::copy(OTELA, world.path("home/otela")).unwrap();
    let head = &world.head.join_addr;
    let id = world.shell(&format!(
        "~/otela peer-id --seed r 2>/dev/null; {relay} {head} >relay.log 2>&1 &"
    ));
    let desk = &world.desk;
    desk.configure(head, &format!("/ip4/10.77.0.10/tcp/4000/p2p/{id}"));
    desk.configure("relay:", "relay:\n  skip: true");
    desk.configure("rtx_3090:1", "0");
    assert!(!world.apply(&[(&sim("m"), "small", 1)]).contains("relay"));
    world.wait_for_serving(&[1]);
    world.head.chat("m").expect(200);
    assert_has(&desk.run("status"), "Relay: skipped");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn values_stay_data_in_apptainer() {
    let world = World::start();
    world.build_image("~/engine.sif");
    world.use_apptainer("pull_if_missing: false");
    values_arrive_unchanged(&world);
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_node_with_no_way_out_pulls_its_image_through_the_tunnel() {
    let world = World::start();
    let folder = world.path("scratch");
    world.build_image(folder.join("engine.sif").to_str().unwrap());
    let mut serve = Command::new("busybox");
    serve.args(["httpd", "-f", "-p", &format!("{OUTSIDE}:8080"), "-h"]);
    let _registry = Process::spawn("registry", serve.arg(folder));
    world.use_apptainer(&format!("image: http://{OUTSIDE}:8080/engine.sif"));
    // This client cannot speak SOCKS. It asks plainly, and then through CONNECT.
    let fetch = format!(
        "import http.client as c, os, urllib.request as r\n\
         url = 'http://{OUTSIDE}:8080/engine.sif'\n\
         scheme, proxy = os.environ['HTTPS_PROXY'].split('://')\n\
         tunnel = c.HTTPConnection(proxy)\n\
         tunnel.set_tunnel('{OUTSIDE}', 8080)\n\
         tunnel.request('GET', '/engine.sif')\n\
         print(scheme, tunnel.getresponse().read() == r.urlopen(url).read())"
    );
    world.write("scratch/fetch.py", &fetch);
    let cmd = format!("/usr/bin/python3 /scratch/fetch.py; {}", sim("m"));
    let start = || world.start_job(&cmd, "--preset small --replicas 2 --wait");
    assert_has(&fail(&mut start()), "could not pull");
    world.wait_for_queue(&[]);

    let proxy = "proxychains: {enabled: true, ssh_key: ~/.ssh/key, proxy_target: login}\npresets:";
    world.desk.configure("presets:", proxy);
    // An Apptainer that was built with an older Go knows no other scheme.
    let older = "[[ $1 == pull && $HTTPS_PROXY != socks5://* ]] && exit 1";
    let apptainer = tools().join("apptainer/bin/apptainer");
    world.shim(
        "apptainer",
        &format!("{older}; exec {} \"$@\"", apptainer.display()),
    );
    Process::run(&mut start());
    world.wait_for_serving(&[3, 4]);
    world.head.chat("m").expect(200);
    let logs = world.read("home/logs/opentela_3.err") + &world.read("home/logs/opentela_4.err");
    assert_eq!(logs.matches("otela-fleet: pulling").count(), 1, "{logs}");
    assert_has(&world.read("home/logs/opentela_3.out"), "http True\n");
    assert!(world.path("home/.apptainer-cache/cache").exists());
    assert_eq!(world.shell("find .apptainer -type f -size +100k"), "");
}

/// enroot itself is absent: `srun` records `--environment`, and runs the command with nothing of
/// that file but its mounts under `/run`.
#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn an_enroot_job_hands_its_environment_file_to_srun_on_every_node() {
    let world = World::start();
    let desk = &world.desk;
    let srun = r#"for word; do shift; case $word in
        --environment=*) cp "${word#*=}" ~/given.toml; set -- "$@" unshare -Urm enter ;;
        *) set -- "$@" "$word" ;; esac; done
        exec /usr/bin/srun "$@""#;
    world.shim("srun", srun);
    let enter = r#"mount -t tmpfs tmpfs /run
        for it in $(grep -oP '/[^"]*:/run/[^"]*' ~/given.toml); do
            mkdir "${it#*:}" && mount --rbind "${it%:*}" "${it#*:}"
        done; exec "$@""#;
    world.shim("enter", enter);
    desk.configure(
        "runtime: none",
        &format!("{ENROOT}\n  env_from_host: [HF_TOKEN]"),
    );
    let cmd = format!(
        "echo \"$HF_TOKEN\" $MASTER_ADDR $NNODES >~/rank-$NODE_RANK; \
         until [ -s ~/rank-1 ]; do sleep 0.1; done; {}",
        sim_on_socket("m")
    );
    let mut start = world.start_job(&cmd, "--preset pair --wait");
    start.env("HF_TOKEN", TOKEN);

    let edf = world.path("home/.edf/engine.toml");
    world.shell("mkdir .edf; echo '# My own.' >.edf/engine.toml");
    assert_has(&fail(&mut start), "is not this cluster file's to overwrite");
    std::fs::remove_file(edf).unwrap();
    Process::run(&mut start);
    world.head.chat("m").expect(200);
    for rank in ["home/rank-0", "home/rank-1"] {
        assert_eq!(world.read(rank), format!("{TOKEN} n1 2\n"));
    }
    let rendered = desk.run("render alpha --backend b --cmd c --preset pair --edf");
    assert_eq!(world.read("home/given.toml"), rendered);
}
