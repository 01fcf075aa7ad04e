//! The `presets` section of a cluster file: what a job asks SLURM for.

use std::time::Duration;

use crate::error::Result;
use crate::slurm::{gpus_in, parse_time};
use crate::yaml::Field;
use crate::yaml::kinds::{self, COUNT, Kind};

#[derive(Clone, Debug)]
pub(crate) struct Preset {
    pub(crate) name: String,
    pub(crate) partition: Option<String>,
    pub(crate) account: Option<String>,
    /// As SLURM reads it.
    pub(crate) time: String,
    /// On each node.
    pub(crate) gpus: String,
    pub(crate) nodes: u32,
    pub(crate) cpus_per_task: Option<u32>,
    pub(crate) extra_sbatch: Vec<String>,
}

pub(super) const SLURM_NAME: Kind<String> = Kind {
    expected: "a name without spaces or quotes, or null for the cluster's default",
    parse: |text| kinds::word(text, "._+-,@/:"),
};

const TIME: Kind<String> = Kind {
    expected: "a time limit as HH:MM:SS or DAYS-HH:MM:SS, such as 04:00:00",
    parse: |text| {
        let text = text.trim();
        let unlimited = ["unlimited", "infinite"].contains(&text.to_lowercase().as_str());
        (unlimited || parse_time(text).is_some()).then(|| text.to_owned())
    },
};

const GPUS: Kind<String> = Kind {
    expected: "the GPUs on each node, as COUNT or TYPE:COUNT, such as 4 or rtx_3090:1",
    parse: |text| {
        let text = kinds::word(text, "._-:,")?;
        let counted = |part: &str| part.rsplit(':').next()?.parse::<u32>().ok();
        (text.split(',').all(|part| counted(part).is_some())).then_some(text)
    },
};

const DIRECTIVE: Kind<String> = Kind {
    expected: "one directive in quotes, such as \"#SBATCH --exclusive\" (a bare # starts a comment)",
    parse: |text| match kinds::one_line(text)? {
        line if line.starts_with("#SBATCH ") => Some(line.to_owned()),
        flag if flag.starts_with('-') => Some(format!("#SBATCH {flag}")),
        _ => None,
    },
};

/// How we recognise a job and find its logs.
const OUR_OPTIONS: &[&str] = &[
    "--job-name",
    "-J",
    "--comment",
    "--output",
    "-o",
    "--error",
    "-e",
    "--chdir",
    "-D",
];
/// With these, one submission is not one job that `sbatch` names at once.
const UNUSABLE_OPTIONS: &[&str] = &[
    "--array",
    "-a",
    "--cluster",
    "--clusters",
    "-M",
    "--quiet",
    "-Q",
    "--test-only",
    "--wait",
    "-W",
    "hetjob",
    "packjob",
];

impl Preset {
    pub(super) fn read_all(presets: &Field) -> Result<Vec<Self>> {
        let entries = presets.entries()?;
        if entries.is_empty() {
            return Err(presets.error("needs at least one preset, with its `time` and `gpus`"));
        }
        let read = |(name, preset)| Self::read(name, preset);
        entries.into_iter().map(read).collect()
    }

    fn read(name: &str, preset: Field) -> Result<Self> {
        let preset = preset.with_keys(&[
            "partition",
            "account",
            "time",
            "gpus",
            "nodes",
            "cpus_per_task",
            "extra_sbatch",
        ])?;
        // Leaving one out would bill the default account or queue in the wrong place unnoticed.
        let name_or_null = |key| match preset.get(key) {
            field if field.is_written() => field.optional(&SLURM_NAME),
            field => field.required(&SLURM_NAME).map(Some),
        };
        let time = preset.get("time").required(&TIME)?;
        if time.matches(':').count() == 1 && !time.contains('-') {
            let note = format!("means minutes and seconds to SLURM; for hours, write {time}:00");
            preset.get("time").warn(note);
        }
        // Tools for YAML 1.1 rewrite an unquoted 12:00:00 as 43200.
        if time.parse::<u32>().is_ok_and(|minutes| minutes > 0) {
            let note = format!("means {time} minutes to SLURM; to be sure, write HH:MM:SS");
            preset.get("time").warn(note);
        }
        Ok(Self {
            name: name.to_owned(),
            partition: name_or_null("partition")?,
            account: name_or_null("account")?,
            time,
            gpus: preset.get("gpus").required(&GPUS)?,
            nodes: preset.get("nodes").optional(&COUNT)?.unwrap_or(1),
            cpus_per_task: preset.get("cpus_per_task").optional(&COUNT)?,
            extra_sbatch: (preset.get("extra_sbatch").items()?.iter())
                .map(directive)
                .collect::<Result<_>>()?,
        })
    }

    /// The value of `--gpus-per-node`. SLURM 26.05 refuses that beside a `--gres` with GPUs.
    pub(crate) fn gpus_per_node(&self) -> Option<&str> {
        let is_gpu = |resource: &str| resource.split(':').next() == Some("gpu");
        let has_gpu_gres = self
            .values("--gres", "")
            .any(|it| it.split(',').any(is_gpu));
        (self.gpus != "0" && !has_gpu_gres).then_some(&self.gpus)
    }

    /// The value that `extra_sbatch` gives an option last, by its long or its short name.
    pub(crate) fn overridden(&self, long: &str, short: &str) -> Option<&str> {
        self.values(long, short).last()
    }

    fn values(&self, long: &str, short: &str) -> impl Iterator<Item = &str> {
        let words = self.extra_sbatch.iter().flat_map(|line| {
            (without_comment(line).split([' ', '=', '"', '\''])).filter(|word| !word.is_empty())
        });
        let nexts = words.clone().skip(1).chain([""]);
        words.zip(nexts).filter_map(move |(word, next)| match word {
            _ if word == long || word == short => Some(next),
            _ => word.strip_prefix(short).filter(|_| !short.is_empty()),
        })
    }

    pub(crate) fn node_count(&self) -> u32 {
        let least = |nodes: &str| nodes.split('-').next()?.parse().ok();
        (self.overridden("--nodes", "-N").and_then(least)).unwrap_or(self.nodes)
    }

    /// What one job takes, on all its nodes.
    pub(crate) fn gpu_count(&self) -> u32 {
        let count = |list: &str| gpus_in(&format!("gpu:{}", list.replace(',', ",gpu:")));
        let each = match self
            .overridden("--gpus-per-node", "")
            .or(self.gpus_per_node())
        {
            Some(list) => count(list),
            None => self.overridden("--gres", "").map_or(0, gpus_in),
        };
        let in_all = self.overridden("--gpus", "-G").map_or(0, count);
        each.saturating_mul(self.node_count()).max(in_all)
    }

    /// The option that leaves it to SLURM how many GPUs a job takes.
    pub(crate) fn open_gpu_option(&self) -> Option<&'static str> {
        if self.gpu_count() == 0 {
            let mut options = ["--gpus-per-task", "--gpus-per-socket"].into_iter();
            return options.find(|option| self.overridden(option, "").is_some());
        }
        let range = self.overridden("--nodes", "-N")?.split_once('-')?;
        (range.0 != range.1 && self.overridden("--gpus", "-G").is_none()).then_some("--nodes")
    }

    pub(crate) fn time_limit(&self) -> Option<Duration> {
        parse_time(&self.time).filter(|limit| !limit.is_zero())
    }
}

fn without_comment(directive: &str) -> &str {
    directive.split(" #").next().unwrap_or_default()
}

fn directive(field: &Field) -> Result<String> {
    let line = field.required(&DIRECTIVE)?;
    for word in without_comment(&line).split(' ') {
        // A short option's value needs no separator, as in `-a1-4`.
        let option = match word.get(..2) {
            Some(short) if short.starts_with('-') && short != "--" => short,
            _ => word.split('=').next().unwrap_or(word),
        };
        if UNUSABLE_OPTIONS.contains(&option) {
            return Err(field.error(format!("uses {option}, which a replica cannot; remove it")));
        }
        if OUR_OPTIONS.contains(&option) {
            field.warn(format!("sets {option}, which otela-fleet overrides"));
        }
    }
    Ok(line)
}
