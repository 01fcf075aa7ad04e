//! `plan`: the replicas that would serve the demand best. It changes nothing.

mod report;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::config::Directory;
use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::head::{HEAD_URL, HeadList, HeadUrl};
use crate::notes::Notes;
use crate::output::{progress, say, warn};
use crate::parallel;
use crate::placement::{Case, patience, place};
use crate::plan::{Failures, Prospects};
use crate::scale::Reading;
use crate::site::{Effort, Site};
use crate::yaml::kinds::{AMOUNT, DURATION};
use report::Report;

/// The demand of a model that is in use, though no request came while the heads were counted.
const TRICKLE: f64 = 1e-3;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The fleet file
    file: PathBuf,
    /// A model's requests a second (repeatable); with this, nothing is connected to
    #[arg(long, value_name = "MODEL=N", value_parser = demand)]
    #[arg(conflicts_with_all = ["head", "admin_token_file", "window"])]
    demand: Vec<(String, f64)>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How long to count the heads' requests
    #[arg(long, default_value = "5s")]
    #[arg(value_name = "TIME", value_parser = |text: &str| DURATION.argument(text))]
    window: Duration,
    /// A head to ask about demand (repeatable) [default: the file's `head`]
    #[arg(long, value_name = "URL", value_parser = |text: &str| HEAD_URL.argument(text))]
    head: Vec<HeadUrl>,
    /// The heads' admin token [default: the file's `admin_token_file`, else your own admin-token]
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
}

fn demand(text: &str) -> std::result::Result<(String, f64), String> {
    let remedy = "write a model and its requests a second, such as Qwen/Qwen3-8B=2.5";
    let (model, rate) = text.rsplit_once('=').ok_or(remedy)?;
    Ok((model.trim().to_owned(), AMOUNT.argument(rate)?))
}

pub(crate) fn run(directory: &Directory, args: &Args) -> Result<()> {
    let fleet = Fleet::open(&args.file, directory)?;
    fleet.warnings.iter().for_each(warn);
    let (notes, (mut case, models)) = (Notes::load(&fleet.name)?, Case::of(&fleet));
    for (way, entry) in case.ways.iter_mut().zip(&fleet.entries) {
        let note = notes.of(&entry.key()).cloned().unwrap_or_default();
        way.capacity = entry.capacity.or(note.capacity).unwrap_or(0.0);
        way.current = note.jobs;
    }
    case.estimate_capacities();
    let mut obstacles = vec![None; case.ways.len()];
    if args.demand.is_empty() {
        case.demand = measure(args, &fleet, &models)?;
        obstacles = survey(&fleet, &mut case);
    } else {
        case.demand = given(&args.demand, &models)?;
    }
    for (way, entry) in case.ways.iter().zip(&fleet.entries) {
        if let Some(model) = way
            .model
            .filter(|it| way.capacity == 0.0 && case.demand[*it] > 0.0)
        {
            return Err(Error::Usage(format!(
                "{}: nothing says what a replica of {} serves; write its `capacity` in requests a \
                 second, as `otela bench run --sweep` finds it, or let `apply --watch` learn it",
                entry.place, models[model]
            )));
        }
    }
    let placement = place(&case, &patience());
    let report = Report::new(&fleet, &models, &case, &placement, &obstacles);
    match args.json {
        true => say!("{:#}", serde_json::json!(report)),
        false => say!("{report}"),
    }
    Ok(())
}

fn given(demands: &[(String, f64)], models: &[String]) -> Result<Vec<f64>> {
    let mut rates = vec![None; models.len()];
    for (name, rate) in demands {
        let Some(model) = models.iter().position(|it| it == name) else {
            let known = match models.join(", ") {
                none if none.is_empty() => "give an entry that `model`".into(),
                known => format!("use one of {known}"),
            };
            return Err(Error::Usage(format!(
                "--demand: the file has no model {name:?}; {known}"
            )));
        };
        if rates[model].replace(*rate).is_some() {
            return Err(Error::Usage(format!("--demand gives {name} twice")));
        }
    }
    Ok(rates.into_iter().map(Option::unwrap_or_default).collect())
}

/// Each model's requests a second, at all heads together.
fn measure(args: &Args, fleet: &Fleet, models: &[String]) -> Result<Vec<f64>> {
    let token = args.admin_token_file.as_deref();
    let heads = HeadList::chosen(&args.head, token, fleet.heads.clone()).ok_or_else(|| {
        let remedy = "list the heads' URLs under `head`, or give --demand MODEL=N";
        Error::Usage(format!(
            "{}: a plan needs the demand; {remedy}",
            args.file.display()
        ))
    })?;
    // A head that is left out would make its models look idle.
    let ask = || match heads.demand() {
        (_, Some(silence)) => Err(silence),
        (answers, None) => Ok((Instant::now(), answers)),
    };
    let (began, earlier) = ask()?;
    if !args.json {
        progress(
            "heads",
            format!(
                "counting requests for {}",
                humantime::format_duration(args.window)
            ),
        );
    }
    std::thread::sleep(args.window);
    let (ended, answers) = ask()?;
    let rate = |model: &String| {
        let reading = Reading::of(model, &answers, &earlier);
        let ranges = fleet.entries.iter().filter_map(|it| it.replicas.scaling());
        let cool_down = ranges
            .filter(|it| it.model == *model)
            .map(|it| it.cool_down)
            .max();
        let is_in_use =
            reading.open() > 0 || reading.missed.is_some_and(|ago| Some(ago) < cool_down);
        let rate = reading.arrived as f64 / (ended - began).as_secs_f64();
        if is_in_use { rate.max(TRICKLE) } else { rate }
    };
    Ok(models.iter().map(rate).collect())
}

/// Takes what runs from the clusters. Returns why each entry can get no further job, if it cannot.
fn survey(fleet: &Fleet, case: &mut Case) -> Vec<Option<String>> {
    let read = |cluster| Site::connect(cluster, Effort::Full)?.queue();
    let mut obstacles = vec![None; case.ways.len()];
    for (cluster, jobs) in fleet
        .clusters
        .iter()
        .zip(parallel::map(&fleet.clusters, read))
    {
        let Ok(jobs) = jobs
            .map_err(|error| warn(format!("cannot see what runs on {}: {error}", cluster.name)))
        else {
            continue;
        };
        let mut goal = fleet.goal(cluster);
        Prospects::default().handle_queue(Instant::now(), &mut goal, &jobs, &Failures::default());
        let indices =
            (0..fleet.entries.len()).filter(|it| fleet.entries[*it].cluster == cluster.name);
        for (index, want) in indices.zip(&goal.wants) {
            let way = &mut case.ways[index];
            way.current = goal.found(want, &jobs);
            if want.obstacle.is_some() {
                let running = jobs.iter().filter(|job| goal.owns(job) && job.is_running());
                let running = running.filter(|job| job.name == want.job_name).count();
                way.max = running.clamp(way.min, way.max);
                obstacles[index].clone_from(&want.obstacle);
            }
        }
    }
    obstacles
}
