//! Bugs that the simulator switches on, to prove that its checks can fail.
//!
//! Without the `sim` feature [`is_on`] is the constant `false`, so none of them is in a release build.

/// A deliberate bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "sim"), allow(dead_code))]
pub enum Bug {
    /// A producer's repeated batch is appended again.
    NoProducerDeduplication,
    /// A task's repeated delivery is appended again.
    NoDeliveryDeduplication,
    /// A task's commit is accepted in a term other than the one it started in.
    NoTermFencing,
    /// Entries count as durable once written.
    AcknowledgeBeforeSync,
    /// A task's outputs are delivered as soon as their commit is proposed.
    DeliverBeforeCommit,
    /// A store goes on from its position although compaction has dropped a tombstone that it never saw.
    IgnoreDroppedTombstones,
    /// A group takes offsets from a member that it has dropped.
    CommitFromAnyMember,
    /// A replica that has left its target is deleted without waiting for the group to move on.
    RetireAtOnce,
    /// A leader confirms a read without asking a majority.
    StaleLeaderAnswers,
    /// Compaction drops tombstones that a job has yet to read.
    DropTombstonesEarly,
    /// A restarted replica takes its term from its last entry, and has no vote.
    ForgetTermAndVote,
    /// A replica that installs a snapshot knows no producers.
    SnapshotWithoutProducers,
    /// A late repeat of a transaction's marker is appended again.
    NoMarkerDeduplication,
    /// A transaction's batch is appended although its marker has come.
    WriteAfterMarker,
    /// Compaction goes into transactions and commits that have not ended.
    CompactUndecided,
    /// A follower that hears no leader raises its term without asking the others.
    NoPreVote,
    /// A leader whose sync never returns goes on leading.
    LeadOnHungDisk,
    /// A node that has not heard of a job's update runs the job as it was.
    RunOldOrders,
    /// A leader that commits its own removal goes on leading.
    LeadAfterOwnRemoval,
    /// A removed voter's log may go before a restarted replica can know that the removal was committed.
    RemoveWithoutConfirming,
    /// A leader goes by what a follower said of its fitness before its node restarted.
    TrustOldReadiness,
    /// A segment expires as soon as its oldest record does.
    RetainByOldestRecord,
    /// A deposed leader says that the writes which it was replicating have failed.
    UnknownOutcomeAsFailure,
    /// The changes of a commit that was never closed count.
    KeepUnclosedCommits,
    /// A replica whose store is stale leads, and is promoted, like any other.
    IgnoreStaleStores,
}

#[cfg(feature = "sim")]
thread_local! {
    static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

/// Plants one bug, or none, in the cores that this thread drives.
#[cfg(feature = "sim")]
pub fn plant(bug: Option<Bug>) {
    PLANTED.set(bug);
}

/// Whether this thread has the bug planted.
#[cfg(feature = "sim")]
pub fn is_on(bug: Bug) -> bool {
    PLANTED.get() == Some(bug)
}

/// Whether this thread has the bug planted.
#[cfg(not(feature = "sim"))]
pub const fn is_on(_: Bug) -> bool {
    false
}

/// How far ahead the system's clock is to seem: the number in the file that `SIM_CLOCK_FILE` names.
#[cfg(feature = "sim")]
pub(crate) fn clock_error_ms() -> i64 {
    static FILE: std::sync::LazyLock<Option<std::ffi::OsString>> =
        std::sync::LazyLock::new(|| std::env::var_os("SIM_CLOCK_FILE"));
    FILE.as_ref().and_then(|file| std::fs::read_to_string(file).ok()?.parse().ok()).unwrap_or(0)
}

#[cfg(not(feature = "sim"))]
pub(crate) const fn clock_error_ms() -> i64 {
    0
}

/// The oldest and newest peer protocol that the node is to claim: `SIM_PEER_PROTOCOLS`, such as `1-2`.
#[cfg(feature = "sim")]
pub(crate) fn peer_protocols() -> Option<(u32, u32)> {
    let range = std::env::var("SIM_PEER_PROTOCOLS").ok()?;
    let (oldest, newest) = range.split_once('-')?;
    Some((oldest.parse().ok()?, newest.parse().ok()?))
}

#[cfg(not(feature = "sim"))]
pub(crate) const fn peer_protocols() -> Option<(u32, u32)> {
    None
}
