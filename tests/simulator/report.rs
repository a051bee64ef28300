//! What a run reports: the first broken invariant, or the rare paths that it reached.

use std::{collections::BTreeMap, fmt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// An acknowledged record stays readable at its offset until it is trimmed or superseded.
    Durability,
    /// An index has one entry, and one state, on all replicas for all time.
    Agreement,
    /// A write that certainly failed never appears.
    FailedWriteAbsent,
    /// Retries make no duplicates, and each producer's order holds.
    ProducerOrder,
    /// A confirmed read includes every write that was acknowledged before it began.
    FreshRead,
    /// One leader per term, one vote per term, and neither is forgotten.
    Election,
    /// A compacted log, and a store, give the same table as the whole log. So no deleted key returns.
    Table,
    /// A job's output is that of one run over its input, without a failure.
    ExactlyOnce,
    /// A task commits only in the term that it started in.
    Fencing,
    /// A replica stops only when its disk really failed.
    NeedlessStop,
    /// Once faults stop, all work finishes and replicas converge.
    Progress,
    /// The code under test panicked.
    NoPanic,
}

#[derive(Debug)]
pub struct Violation {
    pub invariant: Invariant,
    pub detail: String,
}

/// Ends the run with a [`Violation`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $invariant:expr, $($detail:tt)*) => {
        if !$condition {
            $crate::report::violate($invariant, format!($($detail)*))
        }
    };
}
pub(crate) use require;

pub fn violate(invariant: Invariant, detail: String) -> ! {
    std::panic::resume_unwind(Box::new(Violation { invariant, detail }))
}

macro_rules! paths {
    (replicas: $($replica:ident),*; jobs: $($job:ident),*;) => {
        /// Something rare that a run can reach. A simulator that never gets there proves nothing about it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Path { $($replica,)* $($job),* }

        impl Path {
            pub const OF_REPLICAS: &[Self] = &[$(Self::$replica),*];
            pub const OF_JOBS: &[Self] = &[$(Self::$job),*];
        }
    };
}

paths! {
    replicas:
    CrashInsideAnIo,
    PowerLossEverywhere,
    EntriesLostInCrash,
    EntriesTruncated,
    LeaderReplaced,
    TwoLeadersAtOnce,
    LeadershipHandedOver,
    GroupWentQuiet,
    ColdRead,
    SnapshotInstalled,
    CompactedSnapshotInstalled,
    SnapshotInterrupted,
    SegmentsTrimmed,
    SegmentsCompacted,
    TombstoneDropped,
    MembershipChanged,
    LoneVoter,
    ReplicaRemoved,
    ReplicaReopened,
    ReplicaRebuilt,
    DiskFull,
    OutcomeUnknown,
    RepeatAcknowledged,
    WriteRefused;

    jobs:
    TaskResumed,
    OutboxInherited,
    StaleCommitRefused,
    InputReadRemotely,
    StoreCheckpointed,
    StoreDeleted,
    StoreBehindTombstone;
}

/// How often each path was reached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage(BTreeMap<Path, u64>);

impl Coverage {
    pub fn reach(&mut self, path: Path) {
        *self.0.entry(path).or_default() += 1;
    }

    pub fn reach_if(&mut self, condition: bool, path: Path) {
        if condition {
            self.reach(path);
        }
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(path, count)| *self.0.entry(*path).or_default() += count);
    }

    pub fn has(&self, path: Path) -> bool {
        self.0.contains_key(&path)
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Path::OF_REPLICAS
            .iter()
            .chain(Path::OF_JOBS)
            .try_for_each(|path| writeln!(formatter, "{:>9} {path:?}", self.0.get(path).unwrap_or(&0)))
    }
}
