//! Fuzz target: what `squeue` and `sbatch` print.

#[path = "../../../../fuzz/harness.rs"]
mod harness;

use harness::Target;

use super::*;

const TARGETS: &[Target] = &[Target {
    name: "slurm",
    check,
    seeds: || vec![OURS.into(), OTHERS.into(), SUBMITTED.into()],
    words: "|~\n~\r\n~opentela-~otela-fleet/1,~,fleet=~,model=~,phase=draining~,phase=loading~\
        COMPLETING~UNLIMITED~INVALID~4294967295~18446744073709551616~-~:~+~\u{a0}~;~\
        Submitted batch job ~ on cluster ~SPECIAL_EXIT~SIGNALING~requeued held",
}];

const OURS: &str = "opentela-a|100|RUNNING|0:10|1-00:00:00|23:59:50 1000 980 990 87390 2 gres:gpu:a:4|n[1-2]|None|\
    otela-fleet/1,fleet=f,model=m,cluster=c,content=0,binary=1,phase=serving\n";
const OTHERS: &str = "training|7|RUNNING|1:00|2:00|1:00|n1|None|two\nlines\n\
    opentela-b|99|PENDING|0:00|30|NOT_SET||Priority|(null)\n\
    opentela-c|98|FAILED|0:01|1-2|4:30|n1|None|otela-fleet/2,a|b\n";
const SUBMITTED: &str = "Submitted batch job 7 on cluster a\n8;b\nHours left: 9\n";

fn check(input: &[u8]) -> bool {
    let output = String::from_utf8_lossy(input);
    check_queue(&output) | check_submitted(&output)
}

/// No ID is made up, and no chatter hides sbatch's own line.
fn check_submitted(output: &str) -> bool {
    let id = parse_submitted(output);
    assert!(id.is_none_or(|id| output.contains(&id.to_string())));
    assert_eq!(parse_submitted(&format!("{output}\n4711;a")), Some(4711));
    assert_eq!(
        parse_submitted(&format!("4711\n{output}")),
        id.or(Some(4711))
    );
    id.is_some()
}

/// No job of ours goes missing without an error, whatever other lines surround it.
fn check_queue(output: &str) -> bool {
    let Ok(jobs) = parse_queue(output) else {
        return false;
    };
    let is_ours = |line: &&str| line.starts_with(NAME_PREFIX) && line.contains(TAG_PREFIX);
    assert!(jobs.len() >= output.lines().filter(is_ours).count());
    assert!(jobs.is_sorted_by_key(|job| job.id));
    let with_ours = parse_queue(&format!("{output}\n{OURS}{output}")).unwrap();
    assert_eq!(with_ours.len(), 2 * jobs.len() + 1);
    assert!(with_ours.contains(&parse_queue(OURS).unwrap()[0]));

    for job in &jobs {
        assert!(job.phase() != Phase::Serving || job.is_running());
        assert!(!(job.is_stuck() && job.is_running()));
        if let Some(tag) = job.tag() {
            assert_eq!(Origin::of(&tag.to_string()), job.origin);
        }
        for time in [&job.elapsed, &job.limit]
            .map(|text| parse_time(text))
            .iter()
            .flatten()
        {
            let seconds = time.as_secs();
            let (days, hours) = (seconds / 86_400, seconds / 3600 % 24);
            let written = format!("{days}-{hours}:{}:{}", seconds / 60 % 60, seconds % 60);
            assert!(days > u32::MAX.into() || parse_time(&written) == Some(*time));
        }
    }
    !jobs.is_empty()
}
