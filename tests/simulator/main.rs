//! The seeded simulator: the real replica, storage and task cores on three fake nodes, with a fake
//! disk, network and clock. `docs/testing.md` says how to run and replay it.

mod checks;
mod clients;
mod controller;
mod driver;
mod faults;
mod history;
mod network;
mod node;
mod report;
mod world;

use std::{ops::Range, panic::AssertUnwindSafe};

use logmill_broker::sim::{Bug, plant};

use crate::{
    controller::Cleanup,
    report::{Coverage, Invariant, Violation},
    world::World,
};

/// What runs on the cluster.
#[derive(Clone, Copy, Debug)]
enum Scenario {
    /// A trimmed and a compacted partition, with several clients each.
    Logs,
}

impl Scenario {
    fn set_up(self, world: &mut World) {
        match self {
            Self::Logs => {
                for cleanup in [Cleanup::Trim, Cleanup::Compact] {
                    let group = world.add_group(cleanup);
                    for period in [40, 150] {
                        world.add_producer(group, period, |rng| {
                            (
                                Some(format!("key{}", rng.u8(..25))),
                                (rng.u8(..3) > 0).then(|| rng.u32(..).to_string()),
                            )
                        });
                    }
                    world.add_one_off_writer(group);
                    world.add_reader(group);
                    if cleanup == Cleanup::Trim {
                        world.add_trimmer(group);
                    }
                }
            }
        }
    }

    /// Gives the paths that the run reached and its number of events.
    fn run(self, seed: u64, bug: Option<Bug>) -> Result<(Coverage, u64), Violation> {
        plant(bug);
        let mut world = World::new(seed);
        self.set_up(&mut world);
        match std::panic::catch_unwind(AssertUnwindSafe(|| world.run())) {
            Ok(events) => Ok((world.coverage, events)),
            Err(panic) => {
                let unexpected =
                    Violation { invariant: Invariant::NoPanic, detail: "see the message above".into() };
                let Violation { invariant, detail } =
                    panic.downcast().map_or(unexpected, |violation| *violation);
                Err(Violation { invariant, detail: format!("at {} ms, {detail}", world.now) })
            }
        }
    }

    /// Runs the seeds that `SIM_SEEDS` names, or else `quick`, and fails if any does.
    fn sweep(self, quick: Range<u64>) -> Coverage {
        let seeds = chosen_seeds().unwrap_or(quick);
        let (mut coverage, mut failed) = (Coverage::default(), Vec::new());
        for seed in seeds.clone() {
            match self.run(seed, None) {
                Ok((reached, _)) => coverage.add(&reached),
                Err(Violation { invariant, detail }) => {
                    println!("{self:?} seed {seed} breaks {invariant:?}: {detail}");
                    failed.push(seed);
                }
            }
        }
        println!("{self:?}, seeds {seeds:?}, reached:\n{coverage}");
        assert!(failed.is_empty(), "seeds {failed:?} failed; replay one with SIM_SEEDS=<seed> SIM_TRACE=1");
        coverage
    }

    /// The bug must break one of `expected`, on a seed that passes without it.
    fn assert_catches(self, bug: Bug, expected: &[Invariant]) {
        let violations = (0..200).filter_map(|seed| Some((seed, self.run(seed, Some(bug)).err()?)));
        let caught = { violations }.find(|(_, violation)| expected.contains(&violation.invariant));
        let (seed, violation) = caught.unwrap_or_else(|| panic!("the simulator missed {bug:?}"));
        println!("seed {seed} catches {bug:?}: {violation:?}");
        self.run(seed, None).expect("the seed fails without the bug too");
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SIM_SEEDS").ok()?;
    let number =
        |text: &str| text.parse::<u64>().expect("SIM_SEEDS is a seed such as 7, or a range such as 0..500");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn sweep_logs() {
    let coverage = Scenario::Logs.sweep(0..30);
    if chosen_seeds().is_none() {
        assert_eq!(coverage.missed(), []);
    }
}

#[test]
fn seeds_that_once_found_a_bug_pass() {
    let seeds = [
        (Scenario::Logs, 0, "installing a snapshot panicked, as it was applied before it was durable"),
        (Scenario::Logs, 58, "a removed voter was destroyed while a restarted one still needed its vote"),
        (Scenario::Logs, 100, "a leader that committed its own removal went on leading, and panicked"),
    ];
    for (scenario, seed, bug) in seeds {
        scenario.run(seed, None).unwrap_or_else(|violation| panic!("{violation:?}; once {bug}"));
    }
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(Scenario::Logs.run(1, None).unwrap(), Scenario::Logs.run(1, None).unwrap());
}

#[test]
fn catches_a_missing_producer_deduplication() {
    Scenario::Logs.assert_catches(Bug::NoProducerDeduplication, &[Invariant::ProducerOrder]);
}

#[test]
fn catches_an_acknowledgement_before_the_sync() {
    Scenario::Logs.assert_catches(Bug::AcknowledgeBeforeSync, &[Invariant::Agreement]);
}
