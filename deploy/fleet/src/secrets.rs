//! The secrets that `otela` keeps on the operator's machine, in its variables and its config folder.

use std::path::{Path, PathBuf};

use otela_common::expand_tilde;
use otela_common::yaml::{self, Node, Value};

use crate::error::{Error, Result};
use crate::yaml::kinds::one_line;
use crate::yaml::read_text;

pub(crate) const MESH_SECRET: Name = Name {
    variable: "OF_MESH_SECRET",
    file: "mesh-secret",
};
pub(crate) const IDENTITY_SECRET: Name = Name {
    variable: "OF_IDENTITY_SECRET",
    file: "identity-secret",
};
pub(crate) const ADMIN_TOKEN: Name = Name {
    variable: "OF_SECURITY_ADMIN_TOKEN",
    file: "admin-token",
};

/// What one secret is called in the environment, and in a config folder.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    pub(crate) variable: &'static str,
    pub(crate) file: &'static str,
}

/// Where to look. It holds no secret, so each use sees the files as they are then.
#[derive(Clone, Debug, Default)]
pub(crate) struct Secrets {
    /// A folder that the operator named. Its files come before the variables; those of the usual
    /// folder come after them, as for a node.
    pub(crate) folder: Option<PathBuf>,
}

enum Source {
    Variable(String),
    File(PathBuf),
}

impl Secrets {
    pub(crate) fn path(&self, file: &str) -> PathBuf {
        let usual = || expand_tilde("~/.config/opentela");
        self.folder.clone().unwrap_or_else(usual).join(file)
    }

    /// One secret, or two during a rotation.
    pub(crate) fn mesh(&self) -> Result<Option<Vec<String>>> {
        let from_variable = |text: String| {
            let problem = |it| Error::Usage(format!("{} {it}", MESH_SECRET.variable));
            otela_common::parse_mesh_secrets(&list_as_lines(text)).map_err(problem)
        };
        let read = |source| match source {
            Source::Variable(text) => from_variable(text),
            Source::File(path) => read_mesh_secrets(&path),
        };
        self.find(MESH_SECRET).map(read).transpose()
    }

    pub(crate) fn line(&self, name: Name) -> Result<Option<String>> {
        let read = |source| match source {
            Source::Variable(text) => only_line(&text, name.variable, name),
            Source::File(path) => read_line(&path, name),
        };
        self.find(name).map(read).transpose()
    }

    /// Where a secret is read from, for a message.
    pub(crate) fn place(&self, name: Name) -> String {
        match self.find(name) {
            Some(Source::Variable(_)) => name.variable.to_owned(),
            _ => self.path(name.file).display().to_string(),
        }
    }

    fn find(&self, name: Name) -> Option<Source> {
        let variable = std::env::var_os(name.variable);
        let variable = variable.map(|text| Source::Variable(text.to_string_lossy().into()));
        // A file that we may not even look at is an error when it is read, and not a missing one.
        let file = Some(self.path(name.file)).filter(|path| path.try_exists().unwrap_or(true));
        match self.folder {
            Some(_) => file.map(Source::File).or(variable),
            None => variable.or(file.map(Source::File)),
        }
    }
}

pub(crate) fn read_mesh_secrets(path: &Path) -> Result<Vec<String>> {
    let problem = |it| Error::Usage(format!("{} {it}", path.display()));
    otela_common::parse_mesh_secrets(&read_text(path)?).map_err(problem)
}

pub(crate) fn read_line(path: &Path, name: Name) -> Result<String> {
    only_line(&read_text(path)?, &path.to_string_lossy(), name)
}

fn only_line(text: &str, place: &str, name: Name) -> Result<String> {
    one_line(text).map(str::to_owned).ok_or_else(|| {
        let what = name.file.replace('-', " ");
        Error::Usage(format!(
            "{place} must hold the {what} on one line, and nothing else"
        ))
    })
}

/// A variable gives two secrets as `[NEW, OLD]`.
fn list_as_lines(text: String) -> String {
    match yaml::parse(&text, &|_| String::new()).map(|root| root.value) {
        Ok(Value::List(items)) => Vec::from_iter(items.iter().filter_map(Node::scalar)).join("\n"),
        _ => text,
    }
}
