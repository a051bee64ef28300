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
    /// A transaction ends the same way everywhere, as its producer asked and was told. Readers see it only
    /// if it committed.
    Atomicity,
    /// A group's committed offsets never go back by themselves.
    Offsets,
    /// In one generation of a group, a partition has one owner.
    Ownership,
    /// A node's copy of the metadata is a version that was committed.
    Metadata,
    /// A node that comes back causes no election.
    Stability,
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
    ($($list:ident: $($path:ident),*;)*) => {
        /// Something rare that a run can reach. A simulator that never gets there proves nothing about it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Path { $($($path,)*)* }

        impl Path {
            $(pub const $list: &[Self] = &[$(Self::$path),*];)*
            const ALL: &[Self] = &[$($(Self::$path,)*)*];
        }
    };
}

paths! {
    OF_REPLICAS:
    AcknowledgedInTheStorm,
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

    OF_RETENTION:
    ExpiredByAge,
    ExpiredBySize;

    OF_JOBS:
    TaskResumed,
    OutboxInherited,
    CommitVoided,
    StaleCommitRefused,
    InputReadRemotely,
    StoreCheckpointed,
    StoreDeleted,
    StoreBehindTombstone;

    OF_UPDATES:
    JobUpdated,
    LeaderHadOldOrders;

    OF_COORDINATORS:
    TransactionCommitted,
    TransactionAborted,
    EndingResumed,
    ProducerFenced,
    MemberDropped,
    OffsetUnstable,
    CoordinatorLoadedCompactedLog;

    OF_THE_CONTROLLER:
    BalancerMovedReplica,
    TopicDeleted,
    NodeRemoved,
    DiskReplaced;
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
        Path::ALL
            .iter()
            .try_for_each(|path| writeln!(formatter, "{:>9} {path:?}", self.0.get(path).unwrap_or(&0)))
    }
}
