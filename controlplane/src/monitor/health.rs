//! When an engine counts as serving, and when to look again. Pure.

use std::sync::Arc;
use std::time::Duration;

use otela_common::dialect::Dialect;

use super::probe::Trouble;
use crate::ServiceConfig;
use crate::engine::{Listing, Serving};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// However long a model takes to load, it is offered within this of being ready.
const WAITING_PAUSE: Duration = Duration::from_millis(500);

/// Whether the engine gave content around a check.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Content {
    /// Between the previous check and this one.
    pub(super) before: bool,
    pub(super) during: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Down,
    Serving,
    /// Withdrawn for failed checks alone, so content brings it back.
    Failing,
    Asleep(&'static Dialect),
}

#[derive(Debug, Default)]
pub(super) struct Health {
    state: State,
    /// What it offers, or last offered.
    last: Option<Serving>,
    /// Failed checks since it last passed one or gave content.
    failures: u32,
}

impl Health {
    pub(super) fn serving(&self) -> Option<&Serving> {
        self.last.as_ref().filter(|_| self.state == State::Serving)
    }

    pub(super) fn last(&self) -> Option<&Serving> {
        self.last.as_ref()
    }

    /// What it is, if it sleeps.
    pub(super) fn asleep(&self) -> Option<&'static Dialect> {
        match self.state {
            State::Asleep(dialect) => Some(dialect),
            _ => None,
        }
    }

    /// It was offered, and has failed, stopped or gone to sleep since.
    pub(super) fn is_lost(&self) -> bool {
        self.last.is_some() && self.state != State::Serving
    }

    /// Whether to ask between checks if it sleeps. SGLang says so after any failed check too.
    pub(super) fn may_fall_asleep(&self) -> bool {
        self.failures == 0 && self.serving().is_some_and(|it| it.can_sleep)
    }

    /// Returns the pause before the next check.
    pub(super) fn handle_probe(
        &mut self,
        outcome: Result<Serving, Trouble>,
        content: Content,
        config: &ServiceConfig,
    ) -> Duration {
        let earlier = match content.before || content.during {
            true => 0,
            false => self.failures,
        };
        self.failures = earlier.saturating_add(1);
        match outcome {
            Ok(mut serving) => {
                self.keep_contexts(&mut serving.listing);
                (self.state, self.last, self.failures) = (State::Serving, Some(serving), 0);
            }
            // It is healthy, so the models that it last named are the best guess.
            Err(Trouble::ModelsUnknown(_)) if self.state == State::Serving => self.failures = 0,
            Err(Trouble::ModelsUnknown(_)) => {}
            // These are answers. A busy engine can be slow, but it does not close its port, and
            // streams that still flow do not help a new request to reach it.
            Err(Trouble::Refused | Trouble::Foreign(_)) => self.state = State::Down,
            Err(Trouble::NoModels) => (self.state, self.last) = (State::Down, None),
            Err(Trouble::Asleep(dialect)) => self.state = State::Asleep(dialect),
            Err(trouble) if matches!(self.state, State::Serving | State::Failing) => {
                // A check that timed out was long enough to see content for itself.
                let is_slow = matches!(trouble, Trouble::Slow(_));
                if content.during || content.before && !is_slow {
                    self.state = State::Serving;
                } else if self.failures >= config.health_failures {
                    self.state = State::Failing;
                }
            }
            Err(_) => {}
        }
        match self.state {
            State::Serving => config.health_interval,
            _ => (FIRST_PAUSE * 2u32.pow(self.failures.min(8)))
                .min(WAITING_PAUSE)
                .min(config.health_interval),
        }
    }

    /// Takes a list that was read between checks. It says nothing of the engine's health.
    pub(super) fn handle_listing(&mut self, mut listing: Listing) {
        self.keep_contexts(&mut listing);
        if let Some(last) = &mut self.last {
            last.listing = listing;
        }
    }

    /// An engine that loads models on demand tells a context only while the model is loaded, and
    /// will load it with the same one again.
    fn keep_contexts(&self, new: &mut Listing) {
        let old = self.serving().map(|serving| &serving.listing);
        let Some(old) = old.filter(|old| old.dialect == new.dialect) else {
            return;
        };
        let known = old.models.iter().map(|it| (&it.name, it.context));
        let known = std::collections::HashMap::<_, _>::from_iter(known);
        for model in Arc::make_mut(&mut new.models) {
            if model.context == 0 {
                model.context = known.get(&model.name).copied().unwrap_or(0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use otela_common::dialect::Model;

    use super::*;

    /// Takes a letter for each check: `u`p, `s`low, `e`rror status, `r`efused, `z` for asleep,
    /// `n`o models or `?` for an unreadable list. `<` before it is content before that check, and
    /// `+` during it. Gives `#` while the engine is offered, `!` while it is lost, and else `-`.
    fn offered(checks: &str, health_failures: u32) -> String {
        let (mut health, mut config) = (Health::default(), ServiceConfig::new("llm", 1));
        config.health_failures = health_failures;
        let (mut content, mut states) = (Content::default(), String::new());
        for letter in checks.chars() {
            content.before |= letter == '<';
            content.during |= letter == '+';
            let outcome = match letter {
                'u' => Ok(up(0)),
                's' => Err(Trouble::Slow(Duration::ZERO)),
                'e' => Err(Trouble::Status {
                    path: String::new(),
                    status: axum::http::StatusCode::SERVICE_UNAVAILABLE,
                }),
                'r' => Err(Trouble::Refused),
                'z' => Err(Trouble::Asleep(Dialect::generic())),
                'n' => Err(Trouble::NoModels),
                '?' => Err(Trouble::ModelsUnknown(String::new())),
                _ => continue,
            };
            let pause = health.handle_probe(outcome, std::mem::take(&mut content), &config);
            assert_eq!(pause <= WAITING_PAUSE, health.serving().is_none());
            states.push(match (health.serving(), health.is_lost()) {
                (Some(_), _) => '#',
                (None, true) => '!',
                (None, false) => '-',
            });
        }
        states
    }

    fn up(context: u32) -> Serving {
        let model = Model {
            context,
            ..Model::default()
        };
        Serving {
            addrs: Vec::new(),
            health_path: "",
            listing: Listing {
                models: [model].into(),
                ..Listing::default()
            },
            can_sleep: false,
        }
    }

    #[test]
    fn only_failures_in_a_row_withdraw_and_one_success_restores() {
        assert_eq!(offered("sussusssu", 3), "-######!#");
    }

    #[test]
    fn a_closed_port_and_sleep_withdraw_at_once_even_with_content() {
        assert_eq!(offered("u<+r<+eu<+z<+eu", 3), "#!!#!!#");
    }

    #[test]
    fn an_engine_that_was_never_offered_or_unloaded_its_models_is_not_lost() {
        assert_eq!(offered("rz+sunr", 3), "---#--");
    }

    #[test]
    fn a_failed_model_list_never_registers_and_never_empties_an_offer() {
        assert_eq!(offered("?u???r?", 3), "-####!!");
    }

    #[test]
    fn content_outweighs_a_failed_check_and_brings_an_engine_back() {
        assert_eq!(offered("u+s+s<e<e+s", 1), "######");
        assert_eq!(offered("u<s<s<s<s", 3), "#####");
        assert_eq!(offered("usss+s", 3), "###!#");
    }

    #[test]
    fn content_before_an_engine_hung_does_not_keep_it_longer() {
        assert_eq!(offered("u<sss", 3), offered("usss", 3));
        assert_eq!(offered("u<+eee", 3), offered("ueee", 3));
        assert_eq!(offered("u<s", 1), "#!");
    }

    #[test]
    fn a_context_is_remembered_while_the_model_is_not_loaded() {
        let (mut health, config) = (Health::default(), ServiceConfig::new("llm", 1));
        let contexts = [0, 512, 0, 256].map(|told| {
            health.handle_probe(Ok(up(told)), Content::default(), &config);
            health.serving().unwrap().listing.models[0].context
        });
        assert_eq!(contexts, [0, 512, 512, 256]);
    }
}
