//! The seeded simulator: the real replica, storage and task cores on three fake nodes, with a fake
//! disk, network and clock. `docs/testing.md` says how to run and replay it.

mod checks;
mod clients;
mod controller;
mod driver;
mod faults;
mod history;
mod jobs;
mod network;
mod node;
mod report;
mod scenarios;
mod workers;
mod world;

use std::{ops::Range, panic::AssertUnwindSafe};

use logmill_broker::sim::{Bug, plant};

use crate::{
    report::{Coverage, Invariant, Path, Violation},
    scenarios::Scenario,
    world::World,
};

/// How far to look for a rare path or a planted bug.
const SEARCHED_SEEDS: u64 = 200;

impl Scenario {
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

    /// Runs the seeds that `SIM_SEEDS` names. Without it, runs `quick`, and then further seeds until all
    /// the `expected` paths are reached: any change to the code moves them to other seeds.
    fn sweep(self, quick: Range<u64>, expected: &[Path]) {
        let (mut seeds, expected) = chosen_seeds().map_or((quick, expected), |chosen| (chosen, &[][..]));
        let (mut coverage, mut failed) = (Coverage::default(), Vec::new());
        let mut seed = seeds.start;
        while seed < seeds.end {
            match self.run(seed, None) {
                Ok((reached, _)) => coverage.add(&reached),
                Err(Violation { invariant, detail }) => {
                    println!("{self:?} seed {seed} breaks {invariant:?}: {detail}");
                    failed.push(seed);
                }
            }
            seed += 1;
            if let Some(missed) = expected.iter().find(|path| failed.is_empty() && !coverage.has(**path)) {
                assert!(seed < seeds.start + SEARCHED_SEEDS, "{self:?} never reaches {missed:?}");
                seeds.end = seeds.end.max(seed + 1);
            }
        }
        println!("{self:?}, seeds {seeds:?}, reached:\n{coverage}");
        assert!(failed.is_empty(), "seeds {failed:?} failed; replay one with SIM_SEEDS=<seed> SIM_TRACE=1");
    }

    /// The bug must break `expected`, on a seed that passes without it. The search starts at a seed that
    /// is known to do so, as long as the code has not changed.
    fn assert_catches(self, bug: Bug, expected: Invariant, first_seed: u64) {
        let seeds = first_seed..first_seed + SEARCHED_SEEDS;
        let mut violations = seeds.filter_map(|seed| Some((seed, self.run(seed, Some(bug)).err()?)));
        let caught = violations.find(|(_, violation)| violation.invariant == expected);
        let (seed, violation) = caught.unwrap_or_else(|| panic!("the simulator missed {bug:?}"));
        println!("seed {seed} catches {bug:?}: {}", violation.detail);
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
    Scenario::Logs.sweep(0..20, Path::OF_REPLICAS);
}

#[test]
fn sweep_word_count() {
    Scenario::WordCount.sweep(0..4, &[Path::TaskResumed, Path::OutboxInherited]);
}

#[test]
fn sweep_nondeterministic() {
    Scenario::Nondeterministic.sweep(4..8, &[Path::TaskResumed, Path::OutboxInherited]);
}

#[test]
fn sweep_table() {
    Scenario::Table.sweep(8..16, Path::OF_JOBS);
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
    for scenario in [Scenario::Logs, Scenario::Nondeterministic] {
        assert_eq!(scenario.run(1, None).unwrap(), scenario.run(1, None).unwrap());
    }
}

#[test]
fn catches_a_missing_producer_deduplication() {
    Scenario::Logs.assert_catches(Bug::NoProducerDeduplication, Invariant::ProducerOrder, 0);
}

#[test]
fn catches_an_acknowledgement_before_the_sync() {
    Scenario::Logs.assert_catches(Bug::AcknowledgeBeforeSync, Invariant::Agreement, 19);
}

#[test]
fn catches_a_missing_delivery_deduplication() {
    Scenario::WordCount.assert_catches(Bug::NoDeliveryDeduplication, Invariant::ExactlyOnce, 0);
}

#[test]
fn catches_missing_term_fencing() {
    Scenario::Nondeterministic.assert_catches(Bug::NoTermFencing, Invariant::ExactlyOnce, 16);
}

#[test]
fn catches_a_delivery_before_the_commit() {
    Scenario::Nondeterministic.assert_catches(Bug::DeliverBeforeCommit, Invariant::ExactlyOnce, 0);
}

#[test]
fn catches_a_store_that_misses_a_dropped_tombstone() {
    Scenario::Table.assert_catches(Bug::IgnoreDroppedTombstones, Invariant::Table, 0);
}
