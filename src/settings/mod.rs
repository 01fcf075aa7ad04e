//! Settings, parsed once into types. A flag beats a variable, which beats the file, which beats
//! the default. [`Sources`] brings the file and the environment; only a policy's module is read here.

mod checks;
mod choices;
mod exposure;
mod flags;
mod keys;
mod kinds;
mod layer;
mod reader;
mod scalars;
mod table;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

use otela_common::Accounts;
use otela_common::yaml::{self, Problem};
use otela_controlplane::ServiceConfig;

pub(crate) use self::choices::{AccessPolicy, Component};
pub(crate) use self::flags::Flags;
pub(crate) use self::layer::Text;
use self::layer::{Given, Layer, Remarks};
use self::reader::Reader;
pub(crate) use self::scalars::{Account, CommandLine, Hex32};
use self::table::Service;
pub(crate) use self::table::Settings;

pub(crate) const VARIABLE_PREFIX: &str = "OF_";

/// Everywhere that settings come from.
#[derive(Default)]
pub(crate) struct Sources {
    /// The file's name, and its text.
    pub(crate) file: Option<(String, String)>,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) flags: Vec<Text>,
}

/// The settings, and what there is to say about them.
pub(crate) struct Loaded {
    pub(crate) settings: Settings,
    /// `service` and `services` together.
    pub(crate) services: Vec<ServiceConfig>,
    /// The earliest `expires_at` among them.
    pub(crate) expires_at: Option<SystemTime>,
    /// Unknown keys.
    pub(crate) warnings: Vec<String>,
    /// OpenTela's keys that were given and have no effect.
    pub(crate) unused: Vec<&'static str>,
    /// Why no node may start with these settings. Other commands can still use them.
    pub(crate) refusal: Option<Problem>,
    /// A line for each setting that was given, without secrets.
    pub(crate) shown: Vec<String>,
}

pub(crate) fn load(sources: &Sources) -> Result<Loaded, Problem> {
    let mut remarks = Remarks::default();
    let mut reader = Reader::new(merge(sources, &mut remarks)?);
    let settings = Settings::read(&mut reader)?;
    checks::limits(&settings, &reader)?;
    checks::pairs(&settings, &reader)?;

    let mut services = Vec::from_iter(service(&mut reader, &settings)?);
    for entry in &settings.services.0 {
        let given = Layer::of_map("service.", entry.clone(), &mut remarks)?;
        let mut entry_reader = Reader::new(given);
        let missing = || entry.problem("each of services needs a name and a port or a socket");
        services.push(service(&mut entry_reader, &settings)?.ok_or_else(missing)?);
        reader.shown.extend(entry_reader.shown);
    }

    let hosted = reader.nodes(keys::HOSTED_CONTROL_PLANE).last();
    let refusal = hosted.filter(|node| !node.is_empty()).map(|node| {
        node.problem(format!(
            "{} asks for a hosted control plane, which otela does not have; remove it, and use \
             `otela keys` or security.auth_url",
            keys::HOSTED_CONTROL_PLANE
        ))
    });
    let refusal = refusal.or_else(|| checks::empty_secret(sources, &reader));
    Ok(Loaded {
        settings,
        expires_at: services.iter().filter_map(|(_, end)| *end).min(),
        services: services.into_iter().map(|(config, _)| config).collect(),
        warnings: remarks.warnings,
        unused: remarks.unused.into_iter().collect(),
        refusal,
        shown: reader.shown,
    })
}

/// Checks one setting of a node on another machine, and returns a warning if it is unknown.
pub(crate) fn check_for_remote_node(
    key: &str,
    value: &serde_json::Value,
) -> Result<Option<String>, String> {
    const PLACE: &str = "setting";
    // A module's file is on that machine.
    if value
        .as_str()
        .is_some_and(|text| text.starts_with(otela_common::Plugin::PREFIX))
    {
        return Ok(None);
    }
    // The other halves of the settings that come in pairs.
    let halves = [
        ("wsport", "0"),
        ("service.name", "llm"),
        (
            if key == "service.socket" {
                key
            } else {
                "service.port"
            },
            "1",
        ),
    ];
    let loaded = load(&Sources {
        file: Some((
            PLACE.to_owned(),
            serde_json::json!({ key: value }).to_string(),
        )),
        variables: Vec::new(),
        flags: halves
            .iter()
            .filter(|(half, _)| *half != key)
            .map(|(half, text)| Text::new(half, text, PLACE))
            .collect(),
    });
    let mut loaded = loaded.map_err(|problem| problem.message)?;
    match loaded.refusal {
        Some(problem) => Err(problem.message),
        None => {
            Ok((loaded.warnings.pop()).map(|text| text.replacen(&format!("{PLACE}:1: "), "", 1)))
        }
    }
}

fn merge(sources: &Sources, remarks: &mut Remarks) -> Result<Given, Problem> {
    let mut given = Given::new();
    if let Some((name, text)) = &sources.file {
        let document = yaml::parse(text, &|line| format!("{name}:{line}"))?;
        if let Some(index) = text.lines().position(checks::hides_a_secret) {
            let message = "`#` starts a comment, so this secret is empty; quote it, or remove it";
            return Err(Problem::new(format!("{name}:{}", index + 1), message));
        }
        given = Layer::of_map("", document, remarks)?;
        checks::variables(&given)?;
    }
    let variables = sources.variables.iter().filter_map(|(name, text)| {
        let key = name.strip_prefix(VARIABLE_PREFIX)?.to_ascii_lowercase();
        (!text.trim().is_empty()).then(|| Text::new(&key, text, name))
    });
    let variables: Vec<_> = variables.collect();
    given.extend(Layer::of_texts(&variables, false, remarks)?);
    given.extend(Layer::of_texts(&sources.flags, true, remarks)?);
    Ok(given)
}

fn service(
    reader: &mut Reader,
    settings: &Settings,
) -> Result<Option<(ServiceConfig, Option<SystemTime>)>, Problem> {
    let service = Service::read(reader)?;
    let mut config = match (service.name, service.port, service.socket) {
        (_, Some(_), Some(_)) => return Err(reader.both("service.socket", "service.port")),
        (Some(name), None, Some(path)) => ServiceConfig::on_socket(name.0, &path.0),
        (Some(name), Some(port), None) => {
            let mut config = ServiceConfig::new(name.0, port.get());
            config.host = service.host.0;
            config
        }
        (Some(_), None, None) => return Err(reader.half("service.name", "service.port")),
        (None, Some(_), None) => return Err(reader.half("service.port", "service.name")),
        (None, None, Some(_)) => return Err(reader.half("service.socket", "service.name")),
        (None, None, None) => return Ok(None),
    };
    config.accounts = service.user.unwrap_or(match settings.subprocess {
        Some(_) => Accounts::Own,
        None => Accounts::Usual,
    });
    config.identity_groups = service.identity_groups.0;
    config.engine = service.engine.0;
    config.health_path = service.health_path;
    config.health_interval = service.health_interval.0;
    config.health_failures = service.health_failures.get();
    config.weight = service.weight;
    config.resumes = service.resume;
    config.max_concurrency = service.max_concurrency;
    config.api_key = service.api_key.map(|key| key.0);
    config.capacity = service.capacity.map(|rate| rate.0);
    Ok(Some((config, service.expires_at.map(|moment| moment.0))))
}

/// A `cfg.yaml` that sets nothing and describes every setting.
pub(crate) fn template() -> String {
    let mut text = "# Settings of otela. Remove the `# ` in front of a key to set it.\n\
                    # `a.b: 1` is the same as `b: 1` indented under `a:`.\n"
        .to_owned();
    for row in keys::rows() {
        text += format!("\n## {}\n# {}: {}", row.help, row.key, row.default).trim_end();
        text += "\n";
    }
    text
}

/// Whether a variable holds a secret that is the node's alone, and no business of its subprocess.
pub(crate) fn is_node_secret(variable: &str) -> bool {
    let key = variable.strip_prefix(VARIABLE_PREFIX).map(keys::canonical);
    key.is_some_and(|key| keys::NODE_SECRETS.map(keys::canonical).contains(&key))
}
