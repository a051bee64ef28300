//! Making the operators of one task from the nodes of its stage.
//!
//! Nodes are built from downstream to upstream, so that each finds those after it ready.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::context::Common;
use super::stage::{ClockSource, Stage, Step};
use super::{Cx, Done, Intake, Meta, Next, Operator};
use crate::graph::{Graph, NodeId};
use crate::planner::Layout;
use crate::runtime::{Clock, StageCode, StagePlan};

pub(crate) type Shared<T> = Rc<RefCell<T>>;

/// What a node's build function works with.
pub(crate) struct Wiring<'a> {
    layout: &'a Layout,
    stage: &'a StagePlan,
    node: NodeId,
    /// For each node, the [`Next`]s of those that listen to it.
    listeners: BTreeMap<NodeId, Vec<Box<dyn Any>>>,
    shared: BTreeMap<(NodeId, TypeId), Rc<dyn Any>>,
    intakes: BTreeMap<usize, Box<dyn Intake>>,
    operators: BTreeMap<NodeId, Shared<dyn Operator>>,
    caches: usize,
}

/// Makes the code of the stage at `index` in the layout's plan.
pub(crate) fn wire(graph: &Graph, layout: &Layout, index: usize) -> Box<dyn StageCode> {
    let stage = &layout.plan.stages[index];
    let members: Vec<_> = (0..graph.nodes.len()).filter(|&node| layout.nodes[node].stage == index).collect();
    let mut wiring = Wiring {
        layout,
        stage,
        node: 0,
        listeners: BTreeMap::new(),
        shared: BTreeMap::new(),
        intakes: BTreeMap::new(),
        operators: BTreeMap::new(),
        caches: 0,
    };
    for &node in members.iter().rev() {
        wiring.node = node;
        (graph.nodes[node].build)(&mut wiring);
    }

    let step_of = |node: &NodeId| members.binary_search(node).expect("only an edge leads to another stage");
    let mut writers = vec![Vec::new(); stage.outputs.len()];
    let mut steps = Vec::new();
    for (step, &id) in members.iter().enumerate() {
        let (node, placed) = (&graph.nodes[id], &layout.nodes[id]);
        for output in node.topics.iter().map(|topic| wiring.output(topic)).chain(placed.edge_output) {
            writers[output].push(step);
        }
        steps.push(Step {
            source: match placed.input {
                Some(input) => ClockSource::Input(input),
                None => ClockSource::Steps(node.parents.iter().map(step_of).collect()),
            },
            name: node.stores.first().map(|store| store.name.clone()),
            operator: wiring.operators.remove(&id),
            reached: i64::MIN,
            passed_on: Clock::START,
        });
    }
    let topics = stage.inputs.iter().map(|input| input.topic.clone());
    Box::new(Stage {
        intakes: topics.zip(wiring.intakes.into_values()).collect(),
        steps,
        writers,
        caches: wiring.caches,
        clocks: vec![Clock::START; stage.inputs.len()],
        partition: 0,
        common: Common::default(),
    })
}

impl Wiring<'_> {
    /// The node that is being built.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// Everything that listens to this node.
    pub fn next<K: Clone + 'static, V: Clone + 'static>(&mut self) -> Next<K, V> {
        self.next_of(self.node)
    }

    /// Everything that listens to another node, for which this one stands in.
    pub fn next_of<K: Clone + 'static, V: Clone + 'static>(&mut self, node: NodeId) -> Next<K, V> {
        let listeners = self.listeners.remove(&node).unwrap_or_default().into_iter().rev();
        let typed = |listener: Box<dyn Any>| *listener.downcast().expect("a handle has its node's types");
        let mut all: Vec<Next<K, V>> = listeners.map(typed).collect();
        let Some(mut last) = all.pop() else { return Next::new(|_, _, _, _| Ok(())) };
        if all.is_empty() {
            return last;
        }
        Next::new(move |cx, meta, key: K, value: V| {
            for next in &mut all {
                next.push(cx, meta, key.clone(), value.clone())?;
            }
            last.push(cx, meta, key, value)
        })
    }

    /// Has `receiver` take the records of `parent`.
    pub fn listen<K: 'static, V: 'static>(
        &mut self,
        parent: NodeId,
        receiver: impl FnMut(&mut Cx<'_>, &Meta<'_>, K, V) -> Done + 'static,
    ) {
        self.listeners.entry(parent).or_default().push(Box::new(Next::new(receiver)));
    }

    /// Has the clock visit `operator` as this node.
    pub fn schedule<T: Operator + 'static>(&mut self, operator: T) -> Shared<T> {
        let operator = Rc::new(RefCell::new(operator));
        self.operators.insert(self.node, operator.clone());
        operator
    }

    /// Something that a node shares with those that look into it. Whoever asks first makes it.
    pub fn shared<T: 'static>(&mut self, node: NodeId, make: impl FnOnce(&mut Self) -> T) -> Rc<T> {
        let key = (node, TypeId::of::<T>());
        if !self.shared.contains_key(&key) {
            let made = Rc::new(make(self));
            self.shared.insert(key, made);
        }
        self.shared[&key].clone().downcast().expect("it is filed under its type")
    }

    /// Counts a cache, so that the memory for caches is split evenly.
    pub fn count_cache(&mut self) {
        self.caches += 1;
    }

    /// Whether this node reads a topic.
    pub fn has_input(&self) -> bool {
        self.layout.nodes[self.node].input.is_some()
    }

    pub fn set_intake(&mut self, intake: impl Intake + 'static) {
        let input = self.layout.nodes[self.node].input.expect("only a node with an input has an intake");
        self.intakes.insert(input, Box::new(intake));
    }

    /// The output through which this node's records go to the next stage, if they do.
    pub fn edge(&self) -> Option<usize> {
        self.layout.nodes[self.node].edge_output
    }

    pub fn output(&self, topic: &str) -> usize {
        self.stage
            .outputs
            .iter()
            .position(|output| output.topic == topic)
            .expect("a node declares its topics")
    }

    pub fn store(&self, name: &str) -> usize {
        self.stage.stores.iter().position(|store| store.name == name).expect("a node declares its stores")
    }

    /// The side store `part` of the store `name`.
    pub fn side_store(&self, name: &str, part: &str) -> usize {
        self.store(&format!("{name}:{part}"))
    }

    /// Whether something downstream must see each update, and not only the latest of a commit.
    pub fn every_update(&self) -> bool {
        self.layout.nodes[self.node].every_update
    }

    /// Whether something downstream reads the old value of a change.
    pub fn needs_old(&self) -> bool {
        self.layout.nodes[self.node].needs_old
    }
}
