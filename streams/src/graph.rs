//! What the DSL builds: nodes, each with what the planner must know and a function that makes its operator.

use logmill_record::{Format, Serde};

use crate::engine::Wiring;
use crate::runtime::{GlobalPlan, InputKind, KeyCheck, StoreId, StoreKind, StorePlan, TimeRules};

/// A node's place in its graph. Everything that a node refers to comes before it.
pub(crate) type NodeId = usize;

#[derive(Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub globals: Vec<GlobalPlan>,
    pub time: TimeRules,
    /// The first mistake in building it. The DSL's methods cannot fail, so it is reported at the end.
    pub mistake: Option<String>,
}

pub(crate) struct Node {
    /// What it does, for people.
    pub label: String,
    pub role: Role,
    /// Where its records and its clock come from.
    pub parents: Vec<NodeId>,
    /// A table in which it looks up the records of a stream.
    pub looks_into: Option<NodeId>,

    /// The first one names the node.
    pub stores: Vec<StorePlan>,
    /// The users' topics that it writes.
    pub topics: Vec<String>,
    pub uses_clock: bool,
    /// Whether it must see every update of the tables upstream.
    pub every_update: Need,
    /// Whether it reads the old values in its parents' changes.
    pub old_values: Need,
    pub build: Box<dyn Fn(&mut Wiring<'_>) + Send + Sync>,
}

/// What a node asks of its parents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    No,
    /// Only if something after it asks the same.
    PassedOn,
    Yes,
}

pub(crate) enum Role {
    Plain,
    /// Reads a user's topic. The next node is its [`Edge`](Self::Edge).
    Source {
        topic: String,
        kind: InputKind,
        extracts_time: bool,
        key_check: KeyCheck,
        unhashed_suffix: usize,
    },
    /// The far end of a repartition from its one parent.
    Edge {
        name: String,
        /// Whether there is a repartition only if the source's partition count does not fit the stage.
        optional: bool,
        partitions: Option<u32>,
    },
}

impl Node {
    pub fn new(
        label: impl Into<String>,
        parents: &[NodeId],
        build: impl Fn(&mut Wiring<'_>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            label: label.into(),
            role: Role::Plain,
            parents: parents.to_vec(),
            looks_into: None,

            stores: Vec::new(),
            topics: Vec::new(),
            uses_clock: false,
            every_update: Need::PassedOn,
            old_values: Need::No,
            build: Box::new(build),
        }
    }
}

impl StorePlan {
    /// A store that can be queried. The planner gives it its id.
    pub(crate) fn typed<K: Serde, V: Serde>(name: &str, kind: StoreKind) -> Self {
        Self {
            id: StoreId(0),
            name: name.to_owned(),
            kind,
            key_format: K::format(),
            value_format: V::format(),
            unhashed_suffix: K::UNHASHED_SUFFIX,
            hidden_suffix: 0,
            in_memory: false,
        }
    }

    /// An operator's own store, whose rows are placed by keys of type `K`.
    pub(crate) fn internal<K: Serde>(name: &str) -> Self {
        Self::typed::<K, ()>(name, StoreKind::Internal)
    }

    /// A store that serves this one, under the name that [`Wiring::side_store`] looks for.
    pub(crate) fn side(&self, part: &str) -> Self {
        let name = format!("{}:{part}", self.name);
        let (kind, value_format) = (StoreKind::Internal, Format::Bytes);
        Self { name, kind, value_format, hidden_suffix: 0, ..self.clone() }
    }

    /// This store and its side stores.
    pub(crate) fn with_sides(self, parts: &[&str]) -> Vec<Self> {
        let sides: Vec<_> = parts.iter().map(|part| self.side(part)).collect();
        [vec![self], sides].concat()
    }
}
