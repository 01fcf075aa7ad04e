//! When an engine counts as serving, and when to look again. Pure.

use std::time::Duration;

use otela_common::Endpoint;

use super::probe::Trouble;
use crate::ServiceConfig;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// However long a model takes to load, it is offered within this of being ready.
const WAITING_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Serving {
    /// The one that answered comes first.
    pub(super) addrs: Vec<Endpoint>,
    pub(super) models: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct Health {
    serving: Option<Serving>,
    /// Failed probes in a row.
    failures: u32,
}

impl Health {
    pub(super) fn serving(&self) -> Option<&Serving> {
        self.serving.as_ref()
    }

    pub(super) fn addrs(&self) -> &[Endpoint] {
        self.serving.as_ref().map_or(&[], |serving| &serving.addrs)
    }

    /// Returns the pause before the next probe.
    pub(super) fn handle_probe(
        &mut self,
        outcome: Result<Serving, Trouble>,
        config: &ServiceConfig,
    ) -> Duration {
        self.failures = self.failures.saturating_add(1);
        match outcome {
            Ok(serving) => (self.serving, self.failures) = (Some(serving), 0),
            // It is healthy, so the models that it last named are the best guess.
            Err(Trouble::ModelsUnknown(_)) => self.failures *= u32::from(self.serving.is_none()),
            // These are answers. A busy engine can be slow, but it does not close its port.
            Err(Trouble::Refused | Trouble::Foreign(_) | Trouble::NoModels) => self.serving = None,
            Err(_) if self.failures >= config.health_failures => self.serving = None,
            Err(_) => {}
        }
        match self.serving {
            Some(_) => config.health_interval,
            None => (FIRST_PAUSE * 2u32.pow(self.failures.min(8)))
                .min(WAITING_PAUSE)
                .min(config.health_interval),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn up(model: &str) -> Result<Serving, Trouble> {
        Ok(Serving {
            addrs: Vec::new(),
            models: vec![model.to_owned()],
        })
    }

    /// The model on offer after each probe, or `-`.
    fn offered(probes: impl IntoIterator<Item = Result<Serving, Trouble>>) -> String {
        let (mut health, config) = (Health::default(), ServiceConfig::new("llm", 1));
        let after_each = probes.into_iter().map(|outcome| {
            let pause = health.handle_probe(outcome, &config);
            assert_eq!(pause <= WAITING_PAUSE, health.serving().is_none());
            health.serving().map_or("-".into(), |it| it.models.concat())
        });
        after_each.collect()
    }

    #[test]
    fn only_failures_in_a_row_withdraw_and_one_success_restores() {
        let slow = || Err(Trouble::Slow(Duration::ZERO));
        let probes = [
            slow(),
            up("a"),
            slow(),
            slow(),
            up("a"),
            slow(),
            slow(),
            slow(),
            up("b"),
        ];
        assert_eq!(offered(probes), "-aaaaaa-b");
    }

    #[test]
    fn a_closed_port_withdraws_at_once() {
        assert_eq!(offered([up("a"), Err(Trouble::Refused)]), "a-");
    }

    #[test]
    fn a_failed_model_list_never_registers_and_never_empties_an_offer() {
        let unknown = || Err(Trouble::ModelsUnknown(String::new()));
        let probes = [
            unknown(),
            up("a"),
            unknown(),
            unknown(),
            unknown(),
            Err(Trouble::Refused),
            unknown(),
        ];
        assert_eq!(offered(probes), "-aaaa--");
    }
}
