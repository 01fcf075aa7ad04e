//! The `container` section of a cluster file.

use crate::error::Result;
use crate::shell::{RemoteText, is_variable_name};
use crate::yaml::Field;
use crate::yaml::kinds::{self, Kind, REMOTE_PATH, REMOTE_TEXT, SWITCH};

#[derive(Clone, Debug)]
pub(crate) struct Container {
    pub(crate) runtime: Runtime,
    pub(crate) hf_cache: Option<RemoteText>,
    /// Each is `SOURCE:DESTINATION[:FLAGS]`.
    pub(crate) mounts: Vec<RemoteText>,
    pub(crate) env: Vec<(String, RemoteText)>,
    pub(crate) env_from_host: Vec<String>,
}

#[derive(Clone, Debug, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Runtime {
    Apptainer {
        /// What to pull if the image file is missing.
        source: Option<RemoteText>,
        sif_path: RemoteText,
        flags: Vec<RemoteText>,
    },
    Enroot {
        image: RemoteText,
        edf_path: RemoteText,
        /// Of CSCS's hook for NCCL, if it is not the usual one.
        nccl_variant: Option<String>,
    },
    None,
}

/// It loads whichever CUDA the image has.
pub(crate) const NCCL_VARIANT: &str = "cuda-dl";

const RUNTIME: Kind<&str> = Kind {
    expected: "apptainer, enroot or none",
    parse: |text| {
        let names = ["apptainer", "enroot", "none"];
        (names.into_iter()).find(|name| name.eq_ignore_ascii_case(text.trim()))
    },
};

/// What `apptainer pull` takes without a `//`.
const LOCAL_SOURCES: &[&str] = &["docker-archive:", "docker-daemon:", "oci-archive:", "oci:/"];

const APPTAINER_IMAGE: Kind<RemoteText> = Kind {
    expected: "an image, such as vllm/vllm-openai:latest or oras://registry.example.org/engine:1",
    parse: |text| match kinds::one_line(text)? {
        uri if uri.contains("://") => RemoteText::parse(uri),
        uri if LOCAL_SOURCES.iter().any(|start| uri.starts_with(start)) => RemoteText::parse(uri),
        name => RemoteText::parse(&format!("docker://{name}")),
    },
};

/// enroot separates the registry with `#`.
const ENROOT_IMAGE: Kind<RemoteText> = Kind {
    expected: "an image as [REGISTRY#]NAME[:TAG], or the path of a squashfs file",
    parse: |text| {
        let text = kinds::one_line(text)?;
        let text = text.strip_prefix("docker://").unwrap_or(text);
        match text.split_once('/') {
            _ if text.contains("://") => None,
            _ if text.starts_with(['.', '$']) || text.contains('#') => RemoteText::parse(text),
            Some((registry, name)) if registry.contains(['.', ':']) => {
                RemoteText::parse(&format!("{registry}#{name}"))
            }
            _ => RemoteText::parse(text),
        }
    },
};

const EDF_TEMPLATE: Kind<()> = Kind {
    expected: "clariden_sglang.toml.j2, the one template, which suits any engine",
    parse: |text| (text.trim() == "clariden_sglang.toml.j2").then_some(()),
};

const MOUNT: Kind<RemoteText> = Kind {
    expected: "SOURCE:DESTINATION, such as $SCRATCH:/scratch",
    parse: |text| {
        let text = kinds::one_line(text)?;
        let text = text.replace(":~/", ":${HOME}/");
        let mount = RemoteText::parse_path(&text.replacen("~:", "${HOME}:", 1))?;
        Some(if text.contains(':') {
            mount
        } else {
            mount.mounted_in_place()
        })
    },
};

const FLAGS: Kind<Vec<RemoteText>> = Kind {
    expected: "a flag of `apptainer exec`, such as --nv",
    parse: |text| {
        let line = kinds::one_line(text)?;
        let words = words_of_flags(line.trim());
        words.into_iter().map(RemoteText::parse).collect()
    },
};

fn flags(field: &Field) -> Result<Vec<RemoteText>> {
    let mut flags = Vec::new();
    for item in field.items()? {
        let words = item.required(&FLAGS)?;
        if let Some(word) = (words.iter().map(RemoteText::word)).find(|word| word.contains(" -")) {
            item.warn(format!(
                "passes {word} as one word; if that is several flags, give each its own item"
            ));
        }
        flags.extend(words);
    }
    Ok(flags)
}

/// `--nv --pwd /work` is two flags and a value, as it would be on a command line. All that follows
/// an `=` is one value, since a variable may itself hold flags.
fn words_of_flags(mut rest: &str) -> Vec<&str> {
    let mut words = Vec::new();
    while let Some((flag, after)) = rest.split_once(' ')
        && flag.starts_with('-')
        && !flag.contains('=')
    {
        words.push(flag);
        rest = after.trim_start();
        if let Some(end) = rest.find(" --")
            && !rest.starts_with('-')
            && !rest[..end].contains('=')
        {
            words.push(rest[..end].trim_end());
            rest = rest[end..].trim_start();
        }
    }
    words.push(rest);
    words
}

const VARIABLE: Kind<String> = Kind {
    expected: "a variable's name, such as HF_TOKEN",
    parse: |text| is_variable_name(text.trim()).then(|| text.trim().to_owned()),
};

/// Each job chooses these for itself.
const PER_JOB: &[&str] = &[
    "SERVICE_PORT",
    "SERVICE_SOCKET",
    "MASTER_ADDR",
    "MASTER_PORT",
    "NNODES",
    "NODE_RANK",
];

impl Container {
    pub(super) fn read(container: Field) -> Result<Self> {
        let container = container.with_keys(&[
            "runtime",
            "image",
            "sif_path",
            "pull_if_missing",
            "apptainer_flags",
            "edf_template",
            "edf_remote_path",
            "nccl_variant",
            "hf_cache",
            "mounts",
            "env",
            "env_from_host",
        ])?;
        let runtime = Runtime::read(&container)?;
        let mounts = container.get("mounts").list(&MOUNT)?;
        if matches!(runtime, Runtime::None) && !mounts.is_empty() {
            (container.get("mounts")).warn("is ignored with `runtime: none`");
        }
        let home = container.get("env").get("HOME");
        if matches!(runtime, Runtime::Apptainer { .. }) && home.is_written() {
            home.warn("is ignored by Apptainer; put --home in `apptainer_flags`");
        }
        Ok(Self {
            runtime,
            hf_cache: container.get("hf_cache").optional(&REMOTE_PATH)?,
            mounts,
            env: environment(&container.get("env"))?,
            env_from_host: container.get("env_from_host").list(&VARIABLE)?,
        })
    }
}

fn environment(field: &Field) -> Result<Vec<(String, RemoteText)>> {
    let mut env = Vec::new();
    for (name, value) in field.entries()? {
        if !is_variable_name(name) {
            return Err(value.error("is not a variable's name; use letters, digits and `_`"));
        }
        if PER_JOB.contains(&name) {
            value.warn("is ignored; each job chooses its own");
            continue;
        }
        let value = value.optional(&REMOTE_TEXT)?.unwrap_or_default();
        env.push((name.to_owned(), value));
    }
    Ok(env)
}

impl Runtime {
    fn read(container: &Field) -> Result<Self> {
        let image = container.get("image");
        Ok(match container.get("runtime").required(&RUNTIME)? {
            "apptainer" => Self::Apptainer {
                source: match container.get("pull_if_missing").optional(&SWITCH)? {
                    Some(false) => None,
                    _ => Some(image.required(&APPTAINER_IMAGE)?),
                },
                sif_path: container.get("sif_path").required(&REMOTE_PATH)?,
                flags: flags(&container.get("apptainer_flags"))?,
            },
            "enroot" => {
                container.get("edf_template").required(&EDF_TEMPLATE)?;
                Self::Enroot {
                    image: image.required(&ENROOT_IMAGE)?,
                    edf_path: container.get("edf_remote_path").required(&REMOTE_PATH)?,
                    nccl_variant: (container.get("nccl_variant").optional(&kinds::NAME)?)
                        .filter(|variant| variant != NCCL_VARIANT),
                }
            }
            _ => Self::None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_holds_flags_stays_one_word() {
        for word in ["--env=ARGS=-a --eager", "ARGS=-a --eager", "/a --b"] {
            assert_eq!(words_of_flags(word), [word]);
        }
        let words = words_of_flags("--nv --env ARGS=-a --eager");
        assert_eq!(words, ["--nv", "--env", "ARGS=-a --eager"]);
    }
}
