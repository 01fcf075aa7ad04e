//! The kinds of value that several files and flags share.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use otela_common::scalars;

use crate::shell::RemoteText;

/// How to read one kind of value, and how to describe it to someone who got it wrong.
pub(crate) struct Kind<T> {
    pub(crate) expected: &'static str,
    pub(crate) parse: fn(&str) -> Option<T>,
}

impl<T> Kind<T> {
    /// Reads a command-line argument.
    pub(crate) fn argument(&self, text: &str) -> Result<T, String> {
        (self.parse)(text).ok_or_else(|| format!("write {}", self.expected))
    }
}

pub(crate) const TEXT: Kind<String> = Kind {
    expected: "one line of text",
    parse: |text| one_line(text).map(str::to_owned),
};

pub(crate) const SEED: Kind<String> = Kind {
    expected: "the seed itself on one line, since a variable is not expanded here",
    parse: |text| (TEXT.parse)(text).filter(|seed| !otela_common::is_unexpanded(seed)),
};

/// Untrimmed, because a job's name is a hash of exactly this text.
pub(crate) const COMMAND: Kind<String> = Kind {
    expected: "a shell command",
    parse: |text| (!text.trim().is_empty()).then(|| text.to_owned()),
};

/// Safe in a file name, a job's name and comment, and an `#SBATCH` line.
pub(crate) const NAME: Kind<String> = Kind {
    expected: "a name of up to 64 letters, digits, `.`, `_`, `+` and `-`",
    parse: |text| word(text, "._+-").filter(|name| name.len() <= 64),
};

pub(crate) const REMOTE_TEXT: Kind<RemoteText> = Kind {
    expected: "text in which each `${` begins `${NAME}` or `${NAME:-default}`, with no `$` or `~` for a default",
    parse: RemoteText::parse,
};

pub(crate) const REMOTE_PATH: Kind<RemoteText> = Kind {
    expected: "a path on the cluster, such as ~/opentela/file or $SCRATCH/file",
    parse: |text| RemoteText::parse_path(one_line(text)?),
};

pub(crate) const SWITCH: Kind<bool> = Kind {
    expected: "true or false",
    parse: |text| scalars::switch(text.trim()).ok(),
};

pub(crate) const PORT: Kind<u16> = Kind {
    expected: "a port from 1 to 65535",
    parse: |text| whole(text, 1, u16::MAX),
};

pub(crate) const COUNT: Kind<u32> = Kind {
    expected: "a whole number, 1 or more",
    parse: |text| whole(text, 1, u32::MAX),
};

pub(crate) const REPLICAS: Kind<usize> = Kind {
    expected: "a whole number from 0 to 10000",
    parse: |text| whole(text, 0, 10_000),
};

pub(crate) const GPU_COUNT: Kind<u32> = Kind {
    expected: "a whole number of GPUs, from 0 to 1000000",
    parse: |text| whole(text, 0, 1_000_000),
};

pub(crate) const CAPACITY: Kind<f64> = Kind {
    expected: "the requests a second that one replica serves, as a number above 0 such as 2.5",
    parse: |text| (AMOUNT.parse)(text).filter(|capacity| *capacity >= 1e-6),
};

pub(crate) const AMOUNT: Kind<f64> = Kind {
    expected: "a number from 0 to 1000000000 without a unit, such as 4 or 2.5",
    parse: |text| {
        let number = text.trim().replace('_', "").parse().ok();
        number.filter(|number| (0.0..=1e9).contains(number))
    },
};

pub(crate) const DURATION: Kind<Duration> = Kind {
    expected: "a time with its unit, such as 30s, 10m or 1h30m, of at most a year",
    parse: |text| scalars::period(text.trim()).ok(),
};

/// Cannot be mistaken for one of ssh's options.
pub(crate) const SSH_HOST: Kind<String> = Kind {
    expected: "a host as you give it to ssh, such as my-cluster or me@login.example.org",
    parse: |text| word(text, "._-@:/%+[]"),
};

fn whole<T: FromStr + Display + PartialOrd + Copy>(text: &str, min: T, max: T) -> Option<T> {
    (scalars::whole(text.trim(), min, max).ok()).filter(|number| (min..=max).contains(number))
}

pub(crate) fn one_line(text: &str) -> Option<&str> {
    let text = text.trim();
    (!text.is_empty() && !text.contains(char::is_control)).then_some(text)
}

/// ASCII letters, digits and `punctuation`, not starting with a dot or a dash.
pub(crate) fn word(text: &str, punctuation: &str) -> Option<String> {
    let text = one_line(text)?;
    let allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    (text.chars().all(allowed) && !text.starts_with(['.', '-'])).then(|| text.to_owned())
}
