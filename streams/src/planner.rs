//! Cutting a graph into stages.
//!
//! Nodes that exchange records or look into each other's stores share a stage, so a stage ends only at a
//! repartition. All inputs of a stage have as many partitions as it has tasks: a source with another count
//! is read by a stage of its own, and repartitioned.

use std::collections::{BTreeMap, BTreeSet};

use crate::graph::{Graph, Need, Node, NodeId, Role};
use crate::runtime::{
    InputKind, InputPlan, KeyCheck, OutputKind, OutputPlan, PLAN_VERSION, PartitionCounts, Plan, PlanError,
    StageId, StagePlan, StoreId,
};

/// A plan, and where each node is in it.
pub(crate) struct Layout {
    pub plan: Plan,
    pub nodes: Vec<Placed>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Placed {
    /// The place of its stage in the plan.
    pub stage: usize,
    pub input: Option<usize>,
    pub edge_output: Option<usize>,
    pub every_update: bool,
    pub needs_old: bool,
    /// Whether it is the far end of a repartition that is really made.
    cut: bool,
    timed: bool,
    /// Whether it is part of a table that must load before a stream is joined with it.
    awaited: bool,
}

pub(crate) fn lay_out(graph: &Graph, job: &str, counts: &PartitionCounts) -> Result<Layout, PlanError> {
    let count_of = |topic: &String| {
        let count = counts.get(topic).filter(|&&count| count > 0);
        count.map(|&count| (topic.clone(), count)).ok_or_else(|| PlanError::UnknownTopic(topic.clone()))
    };
    let sources = graph.source_topics().iter().map(count_of).collect::<Result<_, _>>()?;
    let mut planner =
        Planner { nodes: &graph.nodes, placed: vec![Placed::default(); graph.nodes.len()], sources };
    planner.trace_needs();
    let partitions = planner.cut()?;

    let ids = (0..).map(StageId);
    let stages = ids.zip(partitions).map(|(id, partitions)| StagePlan {
        id,
        partitions,
        changelog: StagePlan::changelog_name(job, id),
        inputs: Vec::new(),
        outputs: Vec::new(),
        stores: Vec::new(),
        operators: Vec::new(),
    });
    let mut stages: Vec<_> = stages.collect();
    for id in 0..graph.nodes.len() {
        planner.place(id, job, &mut stages);
    }
    let mut globals = graph.globals.clone();
    let mut next_id = stages.len() as u32;
    let stores = stages.iter_mut().flat_map(|stage| &mut stage.stores);
    for store in stores.chain(globals.iter_mut().map(|global| &mut global.store)) {
        store.id = StoreId(next_id);
        next_id += 1;
    }
    let Planner { sources, placed, .. } = planner;
    let plan = Plan {
        version: PLAN_VERSION,
        job: job.to_owned(),
        sources,
        stages,
        globals,
        time: graph.time,
        next_id,
    };
    Ok(Layout { plan, nodes: placed })
}

impl Graph {
    pub fn source_topics(&self) -> BTreeSet<String> {
        let read = self.nodes.iter().filter_map(|node| match &node.role {
            Role::Source { topic, .. } => Some(topic),
            _ => None,
        });
        read.chain(self.globals.iter().map(|global| &global.topic)).cloned().collect()
    }
}

struct Planner<'a> {
    nodes: &'a [Node],
    placed: Vec<Placed>,
    sources: PartitionCounts,
}

impl Planner<'_> {
    /// Passes what each node needs on to those before it.
    fn trace_needs(&mut self) {
        let asks = |need, asked_of_it| need == Need::Yes || need == Need::PassedOn && asked_of_it;
        let mut feeds_lookup = vec![false; self.nodes.len()];
        for (id, node) in self.nodes.iter().enumerate().rev() {
            self.placed[id].timed |= node.uses_clock;
            let own = self.placed[id].clone();
            for &parent in &node.parents {
                self.placed[parent].timed |= own.timed;
                self.placed[parent].every_update |= asks(node.every_update, own.every_update);
                self.placed[parent].needs_old |= asks(node.old_values, own.needs_old);
                feeds_lookup[parent] |= feeds_lookup[id];
            }
            if let Some(table) = node.looks_into {
                feeds_lookup[table] = true;
            }
        }
        // Only what comes from tables alone can load: a stream has no end.
        let mut from_tables = Vec::new();
        for (id, node) in self.nodes.iter().enumerate() {
            from_tables.push(match node.role {
                Role::Source { kind, .. } => kind == InputKind::Table,
                _ => node.parents.iter().all(|&parent| from_tables[parent]),
            });
            self.placed[id].awaited = from_tables[id] && feeds_lookup[id];
        }
    }

    /// Decides which edges are repartitions, puts each node in a stage, and gives the stages' partition counts.
    fn cut(&mut self) -> Result<Vec<u32>, PlanError> {
        for (placed, node) in self.placed.iter_mut().zip(self.nodes) {
            placed.cut = matches!(node.role, Role::Edge { optional: false, .. });
        }
        let wanted = self.group()?;
        for (id, node) in self.nodes.iter().enumerate() {
            if let Role::Source { topic, .. } = &node.role {
                self.placed[id + 1].cut |= self.sources[topic] != wanted[self.placed[id].stage];
            }
        }
        self.group()
    }

    fn group(&mut self) -> Result<Vec<u32>, PlanError> {
        let mut leader: Vec<_> = (0..self.nodes.len()).collect();
        let root = |leader: &[NodeId], mut node: NodeId| {
            while leader[node] != node {
                node = leader[node];
            }
            node
        };
        for (id, node) in self.nodes.iter().enumerate().filter(|&(id, _)| !self.placed[id].cut) {
            for &other in node.parents.iter().chain(&node.looks_into) {
                let (a, b) = (root(&leader, id), root(&leader, other));
                leader[a.max(b)] = a.min(b);
            }
        }
        let mut stages = BTreeMap::new();
        for (id, placed) in self.placed.iter_mut().enumerate() {
            let next = stages.len();
            placed.stage = *stages.entry(root(&leader, id)).or_insert(next);
        }
        self.partition_counts(stages.len())
    }

    /// A stage has the count that was asked for, or that of its largest source, or that of the largest stage
    /// that writes to it.
    fn partition_counts(&self, stages: usize) -> Result<Vec<u32>, PlanError> {
        let (mut asked, mut counts) = (vec![None; stages], vec![0; stages]);
        for (node, placed) in self.nodes.iter().zip(&self.placed) {
            match &node.role {
                Role::Source { topic, .. } => {
                    counts[placed.stage] = counts[placed.stage].max(self.sources[topic])
                }
                &Role::Edge { partitions: Some(count), .. } => {
                    if let Some(other) = asked[placed.stage].replace(count).filter(|&other| other != count) {
                        return Err(PlanError::Invalid(format!(
                            "streams repartitioned to {other} and to {count} partitions meet; give both one count"
                        )));
                    }
                }
                _ => {}
            }
        }
        let fixed: Vec<_> = asked.iter().zip(&counts).map(|(asked, &count)| asked.unwrap_or(count)).collect();
        counts.clone_from(&fixed);
        for _ in 0..stages {
            for (from, to) in self.edges().filter(|&(_, to)| fixed[to] == 0) {
                counts[to] = counts[to].max(counts[from]);
            }
        }
        Ok(counts)
    }

    /// The stages at the ends of each repartition.
    fn edges(&self) -> impl Iterator<Item = (usize, usize)> {
        let cut = self.nodes.iter().zip(&self.placed).filter(|(_, placed)| placed.cut);
        cut.map(|(node, placed)| (self.placed[node.parents[0]].stage, placed.stage))
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        let (mut seen, mut open) = (BTreeSet::from([from]), vec![from]);
        while let Some(stage) = open.pop() {
            open.extend(
                self.edges().filter(|&(from, to)| from == stage && seen.insert(to)).map(|(_, to)| to),
            );
        }
        seen.contains(&to)
    }

    /// The inputs of its own stage from which records come to a node.
    fn inputs_behind(&self, node: NodeId) -> Vec<usize> {
        let (mut inputs, mut seen, mut open) = (BTreeSet::new(), BTreeSet::new(), vec![node]);
        while let Some(node) = open.pop() {
            match self.placed[node].input {
                Some(input) => drop(inputs.insert(input)),
                None => open.extend(self.nodes[node].parents.iter().filter(|&&parent| seen.insert(parent))),
            }
        }
        inputs.into_iter().collect()
    }

    /// Adds a node's inputs, outputs and stores to the plan.
    fn place(&mut self, id: NodeId, job: &str, stages: &mut [StagePlan]) {
        let (node, placed) = (&self.nodes[id], self.placed[id].clone());
        let input = match &node.role {
            &Role::Source { ref topic, kind, extracts_time, key_check, unhashed_suffix } => Some(InputPlan {
                topic: topic.clone(),
                kind,
                timed: placed.timed,
                extracts_time,
                loads_first: placed.awaited,
                key_check: if self.placed[id + 1].cut { KeyCheck::Off } else { key_check },
                unhashed_suffix,
            }),
            Role::Edge { name, .. } if placed.cut => Some(self.connect(id, job, name, stages)),
            _ => None,
        };
        let stage = &mut stages[placed.stage];
        if let Some(input) = input {
            self.placed[id].input = Some(stage.inputs.len());
            stage.operators.push(format!("read {}", input.topic));
            stage.inputs.push(input);
        }
        if !node.label.is_empty() {
            stage.operators.push(node.label.clone());
        }
        stage.stores.extend_from_slice(&node.stores);
        for topic in &node.topics {
            let shared_clock = self.shares_clock(id, stage);
            match stage.outputs.iter_mut().find(|output| output.topic == *topic) {
                Some(output) => output.shared_clock &= shared_clock,
                None => stage.outputs.push(OutputPlan {
                    topic: topic.clone(),
                    kind: OutputKind::Topic,
                    timed: false,
                    shared_clock,
                    loads_after: Vec::new(),
                }),
            }
        }
    }

    /// Gives the sender of an edge its output, and returns the input for the far end.
    fn connect(&mut self, edge: NodeId, job: &str, name: &str, stages: &mut [StagePlan]) -> InputPlan {
        let (sender, placed) = (self.nodes[edge].parents[0], self.placed[edge].clone());
        let reader = &stages[placed.stage];
        let names = (1..).map(|n| if n == 1 { name.to_owned() } else { format!("{name}.{n}") });
        let topic = names
            .map(|name| StagePlan::repartition_name(job, reader.id, &name))
            .find(|topic| reader.inputs.iter().all(|input| input.topic != *topic))
            .expect("there are more numbers than inputs");

        let from = self.placed[sender].stage;
        let writer = &mut stages[from];
        self.placed[sender].edge_output = Some(writer.outputs.len());
        writer.operators.push(format!("write {topic}"));
        writer.outputs.push(OutputPlan {
            topic: topic.clone(),
            kind: OutputKind::Repartition,
            timed: placed.timed,
            shared_clock: self.shares_clock(sender, writer),
            loads_after: if placed.awaited { self.inputs_behind(sender) } else { Vec::new() },
        });
        let closes_cycle = placed.stage <= from && self.reaches(placed.stage, from);
        InputPlan {
            topic,
            kind: if closes_cycle { InputKind::Feedback } else { InputKind::Repartition },
            timed: placed.timed,
            extracts_time: false,
            loads_first: placed.awaited,
            key_check: KeyCheck::Off,
            unhashed_suffix: 0,
        }
    }

    /// Every partition of a repartition topic hears the same clocks.
    fn shares_clock(&self, node: NodeId, stage: &StagePlan) -> bool {
        self.inputs_behind(node).iter().all(|&input| stage.inputs[input].kind.is_internal())
    }
}
