//! Two saved runs, side by side.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::{row, warnings};
use crate::error::{Context, Error, Result};
use crate::run::results::{Run, Step};
use crate::system;
use crate::table::{Table, printable, remarks};

#[derive(Debug, clap::Args)]
pub(crate) struct CompareArgs {
    /// The baseline, from `otela bench run --json`
    #[arg(value_name = "A.json")]
    a: PathBuf,
    /// The run to compare with it
    #[arg(value_name = "B.json")]
    b: PathBuf,
}

pub(crate) fn compare(args: &CompareArgs) -> Result<ExitCode> {
    let read = |path: &Path| {
        let run = system::read(path).and_then(|bytes| Run::parse(&bytes));
        run.context(path.display())
    };
    let (a, b) = (read(&args.a)?, read(&args.b)?);
    let (Some(step_a), Some(step_b)) = (a.main_step(), b.main_step()) else {
        return Err(Error::new("one of the files holds no results"));
    };
    let mut out = String::new();
    for (name, path, run, step) in [("A", &args.a, &a, step_a), ("B", &args.b, &b, step_b)] {
        let title = format!("{name}: {}: {} at {}", path.display(), run.model, run.url);
        for line in [title, format!("{}; {}", run.workload, step.name())] {
            out += &(printable(line.as_bytes()) + "\n");
        }
    }

    let mut rows = Vec::new();
    for ((name, before), (_, after)) in comparable(&a, step_a).zip(comparable(&b, step_b)) {
        let change = before.zip(after).filter(|&(before, _)| before > 0.0);
        let change =
            change.map(|(before, after)| format!("{:+.1}%", 100.0 * (after / before - 1.0)));
        if before.or(after).is_some() {
            rows.push([row(&name, [before, after]), Vec::from_iter(change)].concat());
        }
    }
    out += &format!("\n{}", Table::new(1, &["", "A", "B", "change"], rows));

    let differences = [
        ("model", a.model != b.model),
        ("workload", a.workload != b.workload),
        (
            "load",
            step_a.load != step_b.load && a.knee.and(b.knee).is_none(),
        ),
        ("goodput target", a.target != b.target),
    ];
    let differences = differences
        .iter()
        .filter(|(_, differs)| *differs)
        .map(|(what, _)| format!("the runs differ in {what}"));
    let own = [("A", &a), ("B", &b)].into_iter().flat_map(|(name, run)| {
        let interrupted = run.interrupted.then(|| "interrupted".to_owned());
        warnings(run)
            .chain(interrupted)
            .chain(run.failure.clone())
            .map(move |warning| format!("{name}: {}", printable(warning.as_bytes())))
    });
    out += &remarks("Warning", differences.chain(own));
    system::print(&out);
    Ok(ExitCode::SUCCESS)
}

fn comparable(run: &Run, step: &Step) -> impl Iterator<Item = (String, Option<f64>)> {
    let knee = ("knee, requests/s".to_owned(), run.knee);
    [knee].into_iter().chain(super::comparable(step))
}
