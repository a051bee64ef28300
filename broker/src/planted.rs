//! Bugs that the simulator switches on, to prove that its checks can fail.
//!
//! Without the `sim` feature [`is_on`] is the constant `false`, so none of them is in a release build.

/// A deliberate bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
