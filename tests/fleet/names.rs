//! Which file a fleet's name belongs to.

use super::desk::Desk;
use crate::support::assert_has;

const FLEET: &str =
    "name: prod\ndeployments: [{cluster: alpha, backend: b, cmd: c, preset: small}]";
const EMPTY_COPY: &str = "name: prod\ndeployments: []";

/// `fleet.yaml` has one job. `scancel` notes what it is asked in `home/cancelled`.
fn desk() -> Desk {
    let desk = Desk::with_local_cluster();
    let note_job = r#"sed -n 's/^#SBATCH --job-name=\(.*\)/\1|1|PENDING|0:00|1:00|1:00||Priority|/p
        s/^#SBATCH --comment=//p' "${@: -1}" | tr -d '\n' >~/queue; echo 1"#;
    desk.script("bin/sbatch", note_job);
    desk.script("bin/squeue", "[ ! -e ~/queue ] || cat ~/queue");
    desk.script("bin/scancel", "echo \"$@\" >>~/cancelled");
    desk.write("fleet.yaml", FLEET);
    assert_has(&desk.run("apply fleet.yaml"), "OK (job 1)");
    desk
}

#[test]
fn a_copy_with_the_same_name_is_refused_until_the_first_file_is_gone() {
    let desk = desk();
    desk.write("trial/copy.yaml", EMPTY_COPY);
    let first = desk.path("fleet.yaml").canonicalize().unwrap();
    let refusal = format!("{} is also the fleet prod", first.display());
    for flag in ["", " --dry-run", " --watch"] {
        desk.fails(&format!("apply trial/copy.yaml{flag}"), &refusal);
    }
    desk.write("fleet.yaml", "name: [half saved");
    desk.fails("apply trial/copy.yaml", &refusal);
    desk.write("fleet.yaml", FLEET);
    std::os::unix::fs::symlink(&first, desk.path("link.yaml")).unwrap();
    for same in ["link.yaml", "trial/../fleet.yaml"] {
        assert_has(&desk.run(&format!("apply {same}")), "No changes needed");
    }

    std::fs::rename(&first, desk.path("moved.yaml")).unwrap();
    assert_has(&desk.run("apply moved.yaml"), "No changes needed");
    desk.fails("apply trial/copy.yaml", "moved.yaml is also");
    assert_eq!(desk.read("home/cancelled"), "");

    desk.edit("moved.yaml", "prod", "renamed");
    desk.run("apply trial/copy.yaml");
    assert_eq!(desk.read("home/cancelled"), "1\n");
}

#[test]
fn a_fleet_with_no_file_on_record_is_kept_from_a_copy_beside_it() {
    let desk = desk();
    desk.remove("home/.local/state/otela-fleet/file-prod.json");
    desk.write("copy.yaml", EMPTY_COPY);
    desk.fails("apply copy.yaml", "fleet.yaml is also the fleet");
    desk.edit("copy.yaml", "prod", "trial");
    desk.run("apply copy.yaml");
    assert_has(&desk.run("apply fleet.yaml"), "No changes needed");
    assert_eq!(desk.read("home/cancelled"), "");
}
