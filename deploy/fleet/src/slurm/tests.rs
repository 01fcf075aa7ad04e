use super::*;

#[test]
fn reads_every_form_of_time_limit() {
    for (text, seconds) in [
        ("30", 1800),
        ("4:30", 270),
        ("12:00:00", 43_200),
        ("48:00:00", 172_800),
        ("1-00:00:00", 86_400),
        ("1-2", 93_600),
        ("1-2:30", 95_400),
    ] {
        assert_eq!(parse_time(text), Some(Duration::from_secs(seconds)));
    }
    for text in ["", "UNLIMITED", "4h", "1:2:3:4", "-5", "+5", "1--2", "1:"] {
        assert_eq!(parse_time(text), None, "{text}");
    }
}

#[test]
fn reads_our_jobs_and_skips_the_users_others() {
    let comment = "otela-fleet/1,fleet=prod,model=m0,cluster=alpha,content=c0,binary=b0";
    let output = format!(
        "training|a|7|RUNNING|1:00|2:00|1:00|n1|None|two\nlines\n\
         opentela-vllm-1|100|RUNNING|0:10|1:00|0:50|n[1-2]|None|{comment},phase=serving\n\
         opentela-vllm-1|99|PENDING|0:00|UNLIMITED|UNLIMITED||Priority|a|b\n\
         opentela-vllm-1|101|RUNNING|0:10|1:00|0:50|n1|None|otela-fleet/2,cluster=alpha\n"
    );
    let [theirs, ours, later] = &parse_queue(&output).unwrap()[..] else {
        panic!("expected three jobs");
    };
    assert_eq!((theirs.id, theirs.phase()), (99, Phase::Queued));
    assert_eq!(
        (&theirs.origin, theirs.remaining),
        (&Origin::OpenTela, None)
    );
    assert_eq!(ours.tag().unwrap().to_string(), comment);
    assert_eq!(ours.phase(), Phase::Serving);
    assert_eq!(ours.remaining, Some(Duration::from_secs(50)));
    assert_eq!(later.origin, Origin::LaterRelease);
}

#[test]
fn a_damaged_line_about_one_of_our_jobs_is_an_error() {
    assert!(parse_queue("opentela-vllm-1|RUNNING|otela-fleet/1,cluster=a").is_err());
}

fn job(fields: &str) -> Job {
    Job::parse(&format!("opentela-a|1|{fields}")).unwrap()
}

#[test]
fn a_job_that_is_resized_signalled_or_over_its_limit_still_runs() {
    for state in ["RESIZING", "SIGNALING"] {
        let job = job(&format!("{state}|1:00|2:00|1:00|n1|None|phase=serving"));
        assert_eq!(job.phase(), Phase::Serving);
    }
    let late = job("RUNNING|2:10|2:00|INVALID|n1|None|");
    assert_eq!(late.remaining, Some(Duration::ZERO));
}

#[test]
fn only_a_hold_that_follows_a_failure_makes_a_job_stuck() {
    for (state, reason, is_stuck) in [
        ("PENDING", "launch failed requeued held", true),
        (
            "REQUEUE_HOLD",
            "launch failure limit exceeded requeued held",
            true,
        ),
        ("SPECIAL_EXIT", "JobHeldUser", true),
        ("PENDING", "JobHoldMaxRequeue", true),
        ("REQUEUE_HOLD", "job requeued in held state", false),
        ("PENDING", "JobHeldAdmin", false),
        ("EXPEDITING", "None", false),
    ] {
        let job = job(&format!("{state}|0:00|2:00|2:00||{reason}|phase=serving"));
        assert_eq!(
            (job.phase(), job.is_stuck()),
            (Phase::Queued, is_stuck),
            "{reason}"
        );
    }
}

#[test]
fn a_preempted_job_has_only_its_grace_time_left_and_a_queued_one_has_its_wait() {
    let seconds = |time: Option<Duration>| time.map(|time| time.as_secs());
    for limit in ["4:00:00|3:59:00", "UNLIMITED|UNLIMITED"] {
        let times = "1000 900 940 1040 2 gres:gpu:a100:4";
        let job = job(&format!("RUNNING|1:00|{limit} {times}|n[1-2]|None|"));
        let read = [job.remaining, job.waited, job.starts_in].map(seconds);
        assert_eq!((read, job.gpus), ([Some(40), Some(40), None], Some(8)));
    }
    let queued = job("PENDING|0:00|1:00|1:00 1000 900 1300 1360 1 gres/gpu||Resources|");
    let read = [queued.remaining, queued.waited, queued.starts_in].map(seconds);
    assert_eq!((read, queued.gpus), ([60, 100, 300].map(Some), Some(1)));
    for (reason, is_barred) in [
        ("PartitionTimeLimit", true),
        ("QOSMaxWallDurationPerJobLimit", true),
        ("QOSMaxGRESPerUser", false),
        ("Priority", false),
    ] {
        let job = job(&format!(
            "PENDING|0:00|1:00|1:00 9 8 N/A N/A 1 N/A||{reason}|"
        ));
        assert_eq!(
            (job.is_barred(), job.starts_in, job.gpus),
            (is_barred, None, None)
        );
    }
}

#[test]
fn finds_the_submitted_job_among_a_wrappers_lines() {
    for output in [
        "4711\n",
        "4711;alpha\r\n",
        "Submitted batch job 4711",
        "sbatch: Submitted batch job 4711",
        "Submitted batch job 4711 on cluster alpha",
        "Billed to project 12\n4711\nGPU hours left: 5000\n",
    ] {
        assert_eq!(parse_submitted(output), Some(4711), "{output}");
    }
    assert_eq!(parse_submitted("GPU hours left: 5000"), None);
}

/// Running jobs carry these comments, so every release must read them.
#[test]
fn comments_of_version_1_are_read_whole() {
    let of_start = Tag {
        fleet: None,
        cluster: "alpha".into(),
        content: "f3ec724ee942".into(),
        binary: "9f86d081884c".into(),
        model: None,
        gpus: None,
    };
    let with_gpus = Tag {
        gpus: Some(8),
        ..of_start.clone()
    };
    let of_fleet = Tag {
        fleet: Some("prod".into()),
        model: Some(model_tag("m")),
        ..of_start.clone()
    };
    for (comment, tag) in [
        (
            "otela-fleet/1,cluster=alpha,content=f3ec724ee942,binary=9f86d081884c",
            of_start,
        ),
        (
            "otela-fleet/1,fleet=prod,model=62c66a7a,cluster=alpha,content=f3ec724ee942,\
             binary=9f86d081884c",
            of_fleet,
        ),
        (
            "otela-fleet/1,gpus=8,cluster=alpha,content=f3ec724ee942,binary=9f86d081884c",
            with_gpus,
        ),
    ] {
        assert_eq!(tag.to_string(), comment);
        for (suffix, phase) in [
            ("", None),
            (",phase=loading", Some(Phase::Loading)),
            (",phase=serving", Some(Phase::Serving)),
            (",phase=draining", Some(Phase::Draining)),
        ] {
            let job = job(&format!("RUNNING|1:00|2:00|1:00|n1|None|{comment}{suffix}"));
            assert_eq!((job.tag(), job.reported), (Some(&tag), phase));
        }
    }
}
