//! What idle partitions cost, and whether they still fail over.

use std::fmt;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::meter::{cpu_seconds, memory_bytes};
use crate::system::System;
use crate::system::logmill::Logmill;

const PARTITIONS_PER_TOPIC: u32 = 100;
const SETTLE: Duration = Duration::from_secs(15);
const WATCH: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub struct Idle {
    pub partitions: u32,
    pub nodes: Vec<IdleNode>,
    /// From kill -9 of a node until every partition has a leader on another.
    pub failover_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct IdleNode {
    pub share_of_a_core: f64,
    pub memory_bytes: u64,
}

/// Leaves the cluster with two nodes.
pub fn measure(logmill: &mut Logmill, partitions: u32) -> Result<Idle> {
    let topics: Vec<_> =
        (0..partitions.div_ceil(PARTITIONS_PER_TOPIC)).map(|index| format!("idle-{index}")).collect();
    let partitions = topics.len() as u32 * PARTITIONS_PER_TOPIC;
    eprintln!("Logmill: creating {partitions} partitions, and leaving them idle");
    topics.iter().try_for_each(|topic| logmill.create_topic(topic, PARTITIONS_PER_TOPIC))?;
    std::thread::sleep(SETTLE);

    let before = logmill.nodes.iter().map(|node| cpu_seconds(node.id())).collect::<Result<Vec<_>>>()?;
    std::thread::sleep(WATCH);
    let node = |(id, before): (u32, f64)| {
        Ok(IdleNode {
            share_of_a_core: (cpu_seconds(id)? - before) / WATCH.as_secs_f64(),
            memory_bytes: memory_bytes(id)?,
        })
    };
    let nodes = logmill.nodes.iter().map(|node| node.id()).zip(before).map(node).collect::<Result<_>>()?;

    let killed = Instant::now();
    logmill.nodes.remove(0);
    let logmill: &mut dyn System = logmill;
    // Finding a partition's end takes a leader that a majority confirms, so the dead node cannot stand in.
    topics.iter().try_for_each(|topic| logmill.consume(topic).map(drop))?;
    let failover_seconds = killed.elapsed().as_secs_f64();
    logmill.write_and_read(&topics[0], 10_000, 100)?;
    Ok(Idle { partitions, nodes, failover_seconds })
}

impl fmt::Display for Idle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "| {} idle partitions | Share of a core | Memory, MB |\n|---|---|---|",
            self.partitions
        )?;
        for (node, id) in self.nodes.iter().zip(1..) {
            let (percent, megabytes) = (node.share_of_a_core * 100.0, node.memory_bytes / 1_000_000);
            writeln!(out, "| Node {id} | {percent:.1}% | {megabytes} |")?;
        }
        let seconds = self.failover_seconds;
        writeln!(out, "\nEvery partition answered again within {seconds:.1} s of killing node 1.\n")
    }
}
