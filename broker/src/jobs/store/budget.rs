//! The memory that a node's stores share.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// A limit on the rows that a node's stores keep in memory. Clones share it.
#[derive(Clone)]
pub struct Budget(Arc<Totals>);

struct Totals {
    limit: usize,
    used: AtomicUsize,
    stores: AtomicUsize,
}

impl Budget {
    /// A budget of this many bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Totals { limit, used: AtomicUsize::new(0), stores: AtomicUsize::new(0) }))
    }

    /// Whether stores should start to move rows to disk. The rest of the budget takes the changes that
    /// arrive while they do.
    pub fn is_tight(&self) -> bool {
        self.0.used.load(Relaxed) > self.comfortable()
    }

    fn comfortable(&self) -> usize {
        self.0.limit / 3 * 2
    }

    pub(super) fn share(&self) -> Share {
        self.0.stores.fetch_add(1, Relaxed);
        Share { budget: self.clone(), bytes: 0 }
    }
}

/// One store's part of a budget.
pub struct Share {
    budget: Budget,
    bytes: usize,
}

impl Share {
    pub fn set(&mut self, bytes: usize) {
        self.budget.0.used.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }

    /// Whether this is one of the stores that have to give way. A small store never is.
    pub fn should_spill(&self) -> bool {
        self.budget.is_tight() && self.bytes > self.budget.comfortable() / self.budget.0.stores.load(Relaxed)
    }

    /// Whether the store must take nothing more until it has spilled.
    pub fn is_exhausted(&self) -> bool {
        self.budget.0.used.load(Relaxed) > self.budget.0.limit && self.should_spill()
    }

    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.budget.0.used.load(Relaxed).saturating_add(bytes) <= self.budget.comfortable()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
        self.budget.0.stores.fetch_sub(1, Relaxed);
    }
}
