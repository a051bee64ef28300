//! What a row is to reach, and whether it did.

use serde::{Deserialize, Serialize};

use crate::machine::Machine;
use crate::rows::KILOBYTE;
use crate::system::NODES;

#[derive(Clone, Copy)]
pub enum Target {
    /// At least so many times better than Kafka.
    Times(f64),
    /// Of the disk's synced rate, shared by the replicas.
    ShareOfDisk(f64),
    ShareOfPlainLoop(f64),
    /// At most this share of the CPU that Kafka's brokers take.
    ShareOfBrokerCpu(f64),
    WithinSeconds(f64),
    Both(&'static Target, &'static Target),
    Either(&'static Target, &'static Target),
}

/// Medians. Each is absent if a side that it needs was not run, or failed.
#[derive(Default)]
pub struct Figures {
    pub logmill: Option<f64>,
    pub ratio: Option<f64>,
    pub share_of_broker_cpu: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    /// With the shares that were reached.
    pub target: String,
    /// Absent if the figures do not decide it.
    pub met: Option<bool>,
    /// The ratio that the target asks for.
    pub ratio: Option<f64>,
}

impl Target {
    pub fn judge(self, figures: &Figures, machine: &Machine) -> Verdict {
        let plain = |target, met| Verdict { target, met, ratio: None };
        let share = |wanted: f64, of: &str, reached: Option<f64>, suffices: fn(&f64, &f64) -> bool| {
            let note = reached.map_or(String::new(), |reached| {
                // A near miss must not read as the target itself.
                let decimals = usize::from(reached != wanted && (reached - wanted).abs() < 0.005);
                format!(" (is {:.decimals$}%)", reached * 100.0)
            });
            plain(
                format!("{:.0}% of {of}{note}", wanted * 100.0),
                reached.map(|reached| suffices(&reached, &wanted)),
            )
        };
        match self {
            Self::Times(times) => Verdict {
                target: format!("{times}×"),
                met: figures.ratio.map(|ratio| ratio >= times),
                ratio: Some(times),
            },
            Self::ShareOfDisk(wanted) => {
                let limit = machine.synced_bytes_per_second / (NODES * KILOBYTE) as f64;
                share(wanted, "the disk", figures.logmill.map(|rate| rate / limit), f64::ge)
            }
            Self::ShareOfPlainLoop(wanted) => {
                let rates = figures.logmill.zip(machine.plain_loop_words_per_second);
                share(wanted, "the loop", rates.map(|(rate, limit)| rate / limit), f64::ge)
            }
            Self::ShareOfBrokerCpu(wanted) => {
                share(wanted, "the broker CPU", figures.share_of_broker_cpu, f64::le)
            }
            Self::WithinSeconds(limit) => {
                plain(format!("{limit} s"), figures.logmill.map(|seconds| seconds <= limit))
            }
            Self::Both(one, other) => {
                one.judge(figures, machine).join("and", other.judge(figures, machine), false)
            }
            Self::Either(one, other) => {
                one.judge(figures, machine).join("or", other.judge(figures, machine), true)
            }
        }
    }
}

impl Verdict {
    /// One part that is `decisive` settles the whole, even if the other is unknown.
    fn join(self, word: &str, other: Self, decisive: bool) -> Self {
        let met = if [self.met, other.met].contains(&Some(decisive)) {
            Some(decisive)
        } else {
            self.met.and(other.met)
        };
        Self {
            target: format!("{} {word} {}", self.target, other.target),
            met,
            ratio: self.ratio.or(other.ratio),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Target::*;
    use super::*;

    fn met(target: Target, logmill: f64, ratio: Option<f64>) -> Option<bool> {
        let machine = Machine { synced_bytes_per_second: 300e6, ..Machine::default() };
        target.judge(&Figures { logmill: Some(logmill), ratio, ..Figures::default() }, &machine).met
    }

    #[test]
    fn either_part_can_meet_a_target() {
        let target = Either(&Times(1.2), &ShareOfDisk(0.8));
        assert_eq!(met(target, 81_000.0, None), Some(true));
        assert_eq!(met(target, 79_000.0, None), None);
        assert_eq!(met(target, 79_000.0, Some(1.1)), Some(false));
        assert_eq!(met(target, 79_000.0, Some(1.3)), Some(true));
    }

    #[test]
    fn either_part_can_miss_a_target() {
        let target = Both(&WithinSeconds(3.0), &Times(10.0));
        assert_eq!(met(target, 3.1, None), Some(false));
        assert_eq!(met(target, 2.9, None), None);
        assert_eq!(met(target, 2.9, Some(9.0)), Some(false));
        assert_eq!(met(target, 2.9, Some(11.0)), Some(true));
    }
}
