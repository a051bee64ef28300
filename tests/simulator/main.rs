//! The seeded simulator: the real storage, replica, controller, coordinator and task cores on fake nodes, with a fake
//! disk, network and clock. `docs/testing.md` says how to run and replay it.

mod checks;
mod clients;
mod cluster;
mod controller;
mod coordinators;
mod copiers;
mod drills;
mod driver;
mod failover;
mod faults;
mod history;
mod jobs;
mod ledger;
mod network;
mod node;
mod presence;
mod report;
mod retention;
mod scenarios;
mod scripts;
mod timed;
mod updates;
mod workers;
mod world;

use std::{ops::Range, panic::AssertUnwindSafe};

use logmill_broker::sim::{Bug, plant};

use crate::{
    report::{Coverage, Invariant, Path, Violation},
    scenarios::Scenario,
};

/// How far to look for a rare path or a planted bug.
const SEARCHED_SEEDS: u64 = 200;

impl Scenario {
    /// Gives the paths that the run reached and its number of events.
    fn run(self, seed: u64, bug: Option<Bug>) -> Result<(Coverage, u64), Violation> {
        plant(bug);
        let mut world = self.set_up(seed);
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
        let seeds = chosen_seeds().unwrap_or(first_seed..first_seed + SEARCHED_SEEDS);
        let mut violations = seeds.filter_map(|seed| Some((seed, self.run(seed, Some(bug)).err()?)));
        let caught = violations.find(|(seed, Violation { invariant, .. })| {
            println!("with {bug:?}, seed {seed} violates {invariant:?}");
            *invariant == expected
        });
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
fn a_window_closes_after_its_tasks_wall_clock_is_set_back() {
    Scenario::Windows.run(350, None).unwrap();
}

#[test]
fn sweep_logs() {
    Scenario::Logs.sweep(0..10, Path::OF_REPLICAS);
}

#[test]
fn sweep_retention() {
    Scenario::Retention.sweep(0..3, Path::OF_RETENTION);
}

#[test]
fn sweep_word_count() {
    Scenario::WordCount.sweep(0..2, &[Path::TaskResumed, Path::OutboxInherited]);
}

#[test]
fn sweep_nondeterministic() {
    Scenario::Nondeterministic.sweep(4..6, &[Path::TaskResumed, Path::OutboxInherited]);
}

#[test]
fn sweep_table() {
    Scenario::Table.sweep(8..12, Path::OF_JOBS);
}

#[test]
fn sweep_windows() {
    Scenario::Windows.sweep(0..2, &[Path::TaskResumed]);
}

#[test]
fn sweep_stream_join() {
    Scenario::StreamJoin.sweep(2..4, &[Path::TaskResumed]);
}

#[test]
fn sweep_foreign_key_join() {
    Scenario::ForeignKeyJoin.sweep(4..6, &[Path::TaskResumed]);
}

#[test]
fn sweep_timers() {
    Scenario::Timers.sweep(6..8, &[Path::TaskResumed]);
}

#[test]
fn sweep_updates() {
    Scenario::Updates.sweep(0..2, Path::OF_UPDATES);
}

#[test]
fn sweep_transactions() {
    Scenario::Transactions.sweep(0..5, Path::OF_COORDINATORS);
}

#[test]
fn sweep_cluster() {
    Scenario::Cluster.sweep(32..37, Path::OF_THE_CONTROLLER);
}

#[test]
fn a_returning_node_causes_no_election() {
    Scenario::ReturningNode.sweep(0..3, &[]);
}

#[test]
fn a_leader_whose_disk_hangs_is_replaced() {
    Scenario::HungDisk.sweep(0..3, &[]);
}

#[test]
fn a_restarted_follower_of_an_idle_group_counts_as_in_sync_again() {
    Scenario::SlowRestart.sweep(0..3, &[]);
}

#[test]
fn a_replica_with_a_stale_store_neither_leads_nor_counts_as_in_sync() {
    Scenario::StaleStore.sweep(0..3, &[]);
}

#[test]
fn sweep_reshapes() {
    Scenario::Reshapes.sweep(0..6, &[Path::LoneVoter, Path::ReplicaRemoved]);
}

#[test]
fn a_seed_replays_exactly() {
    for scenario in [Scenario::Nondeterministic, Scenario::Windows, Scenario::Transactions, Scenario::Cluster]
    {
        assert_eq!(scenario.run(1, None).unwrap(), scenario.run(1, None).unwrap());
    }
}

/// A test for each planted bug: the scenario that shows it, the invariant that it breaks, and the first seed to try.
macro_rules! catches {
    ($($test:ident: $bug:ident in $scenario:ident breaks $invariant:ident from $seed:literal;)*) => {$(
        #[test]
        fn $test() {
            Scenario::$scenario.assert_catches(Bug::$bug, Invariant::$invariant, $seed);
        }
    )*};
}

catches! {
    catches_repeated_batches: NoProducerDeduplication in Logs breaks ProducerOrder from 0;
    catches_an_acknowledgement_before_the_sync: AcknowledgeBeforeSync in Logs breaks Agreement from 15;
    catches_a_stale_leaders_answer: StaleLeaderAnswers in Logs breaks FreshRead from 14;
    catches_a_forgotten_vote: ForgetTermAndVote in Logs breaks Election from 2;
    catches_a_snapshot_without_producers: SnapshotWithoutProducers in Logs breaks Progress from 1;
    catches_records_that_expire_early: RetainByOldestRecord in Retention breaks Durability from 0;
    catches_a_leader_that_outstays_its_removal: LeadAfterOwnRemoval in Reshapes breaks NoPanic from 16;
    catches_a_voter_deleted_too_soon: RemoveWithoutConfirming in Reshapes breaks Progress from 1;
    catches_a_disruptive_return: NoPreVote in ReturningNode breaks Stability from 0;
    catches_a_leader_on_a_hung_disk: LeadOnHungDisk in HungDisk breaks Progress from 0;
    catches_a_follower_left_behind: TrustOldReadiness in SlowRestart breaks Progress from 0;
    catches_a_leader_with_a_stale_store: IgnoreStaleStores in StaleStore breaks Progress from 0;
    catches_a_failed_write_that_appears: UnknownOutcomeAsFailure in Logs breaks FailedWriteAbsent from 0;
    catches_changes_of_an_unclosed_commit: KeepUnclosedCommits in Table breaks Table from 0;
    catches_repeated_deliveries: NoDeliveryDeduplication in WordCount breaks ExactlyOnce from 0;
    catches_repeated_deliveries_to_windows: NoDeliveryDeduplication in Windows breaks ExactlyOnce from 0;
    catches_repeated_pairs: NoDeliveryDeduplication in StreamJoin breaks ExactlyOnce from 0;
    catches_repeated_timers: NoDeliveryDeduplication in Timers breaks ExactlyOnce from 0;
    catches_missing_term_fencing: NoTermFencing in Nondeterministic breaks ExactlyOnce from 9;
    catches_a_delivery_before_the_commit: DeliverBeforeCommit in Nondeterministic breaks ExactlyOnce from 3;
    catches_a_store_that_misses_a_tombstone: IgnoreDroppedTombstones in Table breaks Table from 4;
    catches_tombstones_dropped_early: DropTombstonesEarly in Table breaks NeedlessStop from 2;
    catches_replaced_code_that_runs_again: RunOldOrders in Updates breaks ExactlyOnce from 3;
    catches_a_late_marker: NoMarkerDeduplication in Transactions breaks Atomicity from 14;
    catches_a_write_after_its_marker: WriteAfterMarker in Transactions breaks Atomicity from 7;
    catches_compaction_of_open_transactions: CompactUndecided in Transactions breaks Table from 2;
    catches_a_dropped_members_commit: CommitFromAnyMember in Transactions breaks ExactlyOnce from 5;
    catches_a_replica_deleted_at_once: RetireAtOnce in Cluster breaks Durability from 0;
}
