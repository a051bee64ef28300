//! Where a job's definition starts.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::millis;
use crate::Topology;
use crate::graph::{Graph, Node, NodeId, Role};
use crate::runtime::{KeyCheck, PlanError};

const MAX_NAME_BYTES: usize = 64;

/// Builds a job from the topics that it reads.
///
/// Its methods, and those of the streams and tables that it gives, only describe the job and cannot fail.
/// A mistake that the compiler cannot see, such as two stores with one name, is reported when the job is
/// submitted.
#[derive(Default)]
pub struct JobBuilder {
    graph: Rc<RefCell<Graph>>,
}

impl JobBuilder {
    /// A job that reads nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how long a partition must be silent before it stops holding windows open. By default 10 seconds.
    pub fn idle_timeout(&self, timeout: Duration) -> &Self {
        self.graph.borrow_mut().time.idle_timeout = millis(timeout).max(1);
        self
    }

    /// Lets event time run on at wall-clock speed while the input is silent, so that the last windows close
    /// and timers fire. It starts after the [idle timeout](Self::idle_timeout).
    ///
    /// Records that come afterwards for a window closed in this way are late.
    pub fn close_when_quiet(&self) -> &Self {
        self.graph.borrow_mut().time.close_when_quiet = true;
        self
    }

    /// Sets how far a timestamp may be ahead of the wall clock. By default a day.
    ///
    /// A later one never moves a clock, and is a bad record wherever windows or timers depend on it.
    pub fn max_future(&self, limit: Duration) -> &Self {
        self.graph.borrow_mut().time.max_future = millis(limit);
        self
    }

    /// Finishes the job, or gives the first mistake in it.
    pub fn build(self) -> Result<Topology, PlanError> {
        let graph = self.graph.take();
        let mistake = graph.mistake.clone().or_else(|| store_mistake(&graph));
        let empty =
            graph.nodes.is_empty().then(|| "the job reads nothing; start it with stream() or table()".into());
        mistake
            .or(empty)
            .map_or_else(|| Ok(Topology(Arc::new(graph))), |mistake| Err(PlanError::Invalid(mistake)))
    }

    /// Another handle on the same job.
    pub(crate) fn share(&self) -> Self {
        Self { graph: self.graph.clone() }
    }

    pub(crate) fn with_graph<T>(&self, edit: impl FnOnce(&mut Graph) -> T) -> T {
        edit(&mut self.graph.borrow_mut())
    }

    pub(crate) fn add(&self, node: Node) -> NodeId {
        let id = self.next_id();
        self.require(node.parents.iter().all(|&parent| parent < id), || FOREIGN.into());
        self.graph.borrow_mut().nodes.push(node);
        id
    }

    pub(crate) fn next_id(&self) -> NodeId {
        self.graph.borrow().nodes.len()
    }

    /// Notes a mistake unless `holds`.
    pub(crate) fn require(&self, holds: bool, mistake: impl FnOnce() -> String) {
        if !holds {
            self.graph.borrow_mut().mistake.get_or_insert_with(mistake);
        }
    }

    pub(crate) fn require_same(&self, other: &Self) {
        self.require(Rc::ptr_eq(&self.graph, &other.graph), || FOREIGN.into());
    }

    /// Names end up in those of topics, so they follow the same rules.
    pub(crate) fn require_name(&self, name: &str) {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        self.require((1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(allowed), || {
            format!("{name:?} cannot name a store or operator; use 1 to {MAX_NAME_BYTES} of A-Z, a-z, 0-9, '.', '_' and '-'")
        });
    }

    /// Has these sources check that their keys are in the right partitions.
    pub(crate) fn check_keys(&self, sources: &[NodeId], check: KeyCheck) {
        let nodes = &mut self.graph.borrow_mut().nodes;
        for &source in sources {
            if let Some(Node { role: Role::Source { key_check, .. }, .. }) = nodes.get_mut(source) {
                *key_check = check.max(*key_check);
            }
        }
    }
}

const FOREIGN: &str = "a stream or table of another job is used here; jobs meet only through topics";

fn store_mistake(graph: &Graph) -> Option<String> {
    let globals = graph.globals.iter().map(|global| &global.store);
    let mut stores = graph.nodes.iter().flat_map(|node| &node.stores).chain(globals);
    let mut names = BTreeSet::new();
    let twice = stores.find(|store| !names.insert(&store.name))?;
    Some(format!("two stores are named {:?}; give each its own name", twice.name))
}

impl fmt::Debug for JobBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("JobBuilder").finish_non_exhaustive()
    }
}
