//! The models of `--model`, and how often each is asked.

use fastrand::Rng;

use crate::error::{Context, Result};

pub(super) struct Mix(Vec<(String, f64)>);

impl Mix {
    /// A model on its own has no weight, so its name may hold any character.
    pub(super) fn new(given: &[String]) -> Result<Self> {
        let model = |text: &String| match text.rsplit_once('=').filter(|_| given.len() > 1) {
            None => Ok((text.clone(), 1.0)),
            Some((name, weight)) => {
                let weight = weight.trim_end_matches('%').parse().ok();
                let weight = weight.filter(|it| (1e-9..=1e9).contains(it));
                let remedy =
                    format!("--model {text}: expected NAME=WEIGHT, with a weight above zero");
                Ok((name.to_owned(), weight.context(remedy)?))
            }
        };
        given.iter().map(model).collect::<Result<_>>().map(Self)
    }

    /// Empty if there is none.
    pub(super) fn pick(&self, random: &mut Rng) -> &str {
        let mut left = random.f64() * self.0.iter().map(|it| it.1).sum::<f64>();
        let picked = self.0.iter().find(|(_, weight)| {
            left -= weight;
            left < 0.0
        });
        picked.or(self.0.last()).map_or("", |(name, _)| name)
    }
}
