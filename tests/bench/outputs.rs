//! The files of results, for every command that has some: no input and no earlier result is lost.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use super::{Bench, Report};
use crate::support::{Engine, Process, Sim, free_port};

const TRACE: &str = r#"{"timestamp": 0, "input_length": 5, "output_length": 1}"#;
const EARLIER: &str = "an earlier result";
const OVERHEAD: &str = "overhead --rounds 1 --duration 100ms --scenario request-1k";

fn files(bench: &Bench) -> Vec<String> {
    let entries = fs::read_dir(&bench.dir).unwrap();
    let mut names = Vec::from_iter(entries.map(|it| it.unwrap().file_name().display().to_string()));
    names.sort();
    names
}

/// Checks that `name` was left alone, and gives what the file that `report` names instead holds.
#[track_caller]
fn written_beside(bench: &Bench, name: &str, report: &str) -> String {
    assert_eq!(bench.read(name), EARLIER);
    let marker = format!("{name} is kept; this run's results are in ");
    let (_, rest) = report.split_once(&marker).expect(report);
    fs::read_to_string(rest.lines().next().unwrap()).unwrap()
}

#[test]
fn a_path_that_cannot_be_written_is_found_before_the_run() {
    let (bench, engine) = Bench::on(Engine::new("m"));
    bench.write("trace", TRACE);
    let run = format!("run {}", bench.target);
    for (command, flag) in [
        (&*run, "json"),
        (&run, "html"),
        ("policies --trace trace", "svg"),
        ("overhead", "json"),
        ("overhead", "svg"),
        ("mesh", "json"),
    ] {
        for path in ["missing/out", "."] {
            let report = bench.run(&format!("{command} --{flag} {path}")).expect(1);
            assert_eq!(report.text.lines().count(), 1, "{}", report.text);
            report.says(&format!("cannot write {path}"));
        }
    }
    assert_eq!(engine.call_count(), 0);
}

#[test]
fn no_output_may_be_an_input_under_any_name_or_another_output() {
    let (bench, engine) = Bench::on(Engine::new("m"));
    bench.write("input", TRACE);
    let path = |name| bench.dir.path().join(name);
    symlink("input", path("soft")).unwrap();
    fs::hard_link(path("input"), path("hard")).unwrap();
    let run = format!("run {}", bench.target);
    for command in [
        &format!("{run} --trace input --json"),
        &format!("{run} --trace input --html"),
        &format!("{run} --ca-file input --json"),
        "policies --trace input --svg",
        "overhead --otela input --json",
        "overhead --otela input --svg",
    ] {
        for name in ["input", "./input", "soft", "hard"] {
            let report = bench.run(&format!("{command} {name}"));
            report.expect(1).says("it is input, which this run reads");
        }
    }
    for command in [&format!("{run} --html"), "overhead --svg"] {
        let report = bench.run(&format!("{command} out --json ./out"));
        report.expect(1).says("two results would go to that file");
    }
    assert_eq!(bench.read("input"), TRACE);
    assert_eq!(files(&bench), ["hard", "input", "soft"]);
    assert_eq!(engine.call_count(), 0);
}

#[test]
fn a_run_that_cannot_start_changes_no_file() {
    let bench = Bench::at(free_port());
    bench.write("out", EARLIER);
    for (command, cause) in [
        (
            &*format!("run {} --json out --html new", bench.target),
            "cannot connect",
        ),
        ("policies --trace absent --svg out", "absent"),
        ("overhead --otela ./absent --json out --svg new", "absent"),
    ] {
        bench.run(command).expect(1).says(cause);
        assert_eq!(bench.read("out"), EARLIER);
        assert_eq!(files(&bench), ["out"]);
    }
}

#[test]
fn a_run_that_fails_leaves_its_results_beside_the_earlier_ones() {
    let bench = Bench::on_sim("--api-key sesame");
    for name in ["out.json", "plots"] {
        bench.write(name, EARLIER);
    }
    let run = format!("run {} --html plots", bench.target);
    let overhead = format!("{OVERHEAD} --contender otela --set lb-policy=fastest --svg plots");
    for (command, cause, verdict) in [
        (run, "status 401", "succeeded 0"),
        (overhead, "fastest", "otela FAILED"),
    ] {
        let report = bench
            .run(&format!("{command} --json out.json"))
            .expect(1)
            .says(verdict)
            .says(cause);
        assert!(written_beside(&bench, "out.json", &report.text).contains(cause));
        assert!(written_beside(&bench, "plots", &report.text).starts_with('<'));
    }

    let nothing = format!("{OVERHEAD} --contender vllm-router --peers nowhere --json out.json");
    let report = Report::of(bench.command(&nothing).env("PATH", ""));
    assert!(written_beside(&bench, "out.json", &report.text).contains("vllm-router"));

    let mut mesh = bench.command("mesh --workers 1 --idle 1h --json out.json");
    let mut mesh = Process::spawn("mesh", mesh.env("PATH", ""));
    mesh.wait_for_log("Idling with ");
    mesh.terminate();
    assert_eq!(mesh.wait().code(), Some(1));
    assert!(written_beside(&bench, "out.json", &mesh.log()).contains("interrupted"));
}

#[test]
fn a_write_that_breaks_off_leaves_the_earlier_result() {
    let bench = Bench::on_sim(Sim::INSTANT);
    bench.write("out", EARLIER);
    // Files end after 512 bytes, as on a full disk.
    let line = format!("run {} --requests 1 --html out", bench.target);
    let report = bench.run_after("trap '' XFSZ; ulimit -f 1", &line);
    report.expect(1).says("File too large");
    assert_eq!(bench.read("out"), EARLIER);
    assert_eq!(files(&bench), ["out"]);
}

#[test]
fn a_good_run_replaces_a_file_through_its_link_keeps_its_mode_and_can_write_to_a_pipe() {
    let bench = Bench::on_sim(Sim::INSTANT);
    bench.write("out", EARLIER);
    let (file, link) = (bench.dir.path().join("out"), bench.dir.path().join("link"));
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    symlink("out", &link).unwrap();
    let flags = "--requests 1 --json link --html /dev/stdout";
    let report = bench.load(flags);
    report.expect(0).says("<svg");
    assert_eq!(bench.json("out")["steps"][0]["succeeded"], 1);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(link.is_symlink());
    assert_eq!(files(&bench), ["link", "out"]);
}
