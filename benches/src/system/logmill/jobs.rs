//! Operating jobs on Logmill.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};
use std::{fs, thread};

use logmill::client::{Client, ClusterStatus};
use serde::Deserialize;

use super::Logmill;
use super::client::PATIENCE;
use crate::Result;
use crate::meter::{Cost, cpu_seconds, meter};
use crate::system::{Job, System};

/// Long enough for the leaders to stop counting a dead node's replicas as current.
const NOTICE: Duration = Duration::from_secs(2);
const STATUS_INTERVAL: Duration = Duration::from_millis(10);

fn script(job: &Job) -> Option<String> {
    let named = job.sql?.replace("{name}", &job.name);
    Some(job.inputs.iter().fold(named, |script, (role, topic)| script.replace(&format!("{{{role}}}"), topic)))
}

/// Undoes the script's `CREATE` statements, the last first.
fn drops(script: &str) -> String {
    let created = script.lines().rev().filter_map(|line| line.strip_prefix("CREATE "));
    created.map(|rest| format!("DROP {};", Vec::from_iter(rest.split(' ').take(2)).join(" "))).collect()
}

impl Logmill {
    pub(super) fn submit(&self, job: &Job) -> Result<()> {
        if let Some(script) = script(job) {
            return self.run(&["sql", "--", &script]).map(drop);
        }
        let topics = job.inputs.iter().chain([(&"output", &job.name)]);
        let params: Vec<_> = topics.map(|(role, topic)| format!("--param={role}={topic}")).collect();
        let mut arguments = vec!["job", "submit", &job.name, "--native", job.topology];
        arguments.extend(params.iter().map(String::as_str));
        self.run(&arguments).map(drop)
    }

    pub(super) fn delete(&self, job: &Job) -> Result<()> {
        match script(job) {
            Some(script) => self.run(&["sql", &drops(&script)]).map(drop),
            None => self.run(&["job", "delete", &job.name]).map(drop),
        }
    }

    /// The partitions whose tasks each node runs.
    pub fn tasks_by_node(&self, job: &str) -> Result<HashMap<usize, BTreeSet<u32>>> {
        #[derive(Deserialize)]
        struct Description {
            stages: Vec<Stage>,
        }
        #[derive(Deserialize)]
        struct Stage {
            tasks: Vec<Task>,
        }
        #[derive(Deserialize)]
        struct Task {
            partition: u32,
            node: Option<usize>,
        }
        let mut nodes = HashMap::<usize, BTreeSet<u32>>::new();
        let description: Description = self.ask(&["job", "describe", job])?;
        for task in description.stages.iter().flat_map(|stage| &stage.tasks) {
            let node = task.node.ok_or("a task has no node, before any kill")?;
            nodes.entry(node).or_default().insert(task.partition);
        }
        Ok(nodes)
    }

    pub fn busiest_node(&self, job: &str) -> Result<(usize, BTreeSet<u32>)> {
        let busiest = self.tasks_by_node(job)?.into_iter().max_by_key(|(node, tasks)| (tasks.len(), *node));
        Ok(busiest.ok_or("the job has no tasks")?)
    }

    /// Times a node from its start until its stores are current: a changelog's replica is behind until then.
    pub(super) fn restart_without_state(&mut self, id: usize) -> Result<(f64, Cost)> {
        self.await_ready()?;
        self.nodes[id - 1].kill();
        // Stores that are too small for a checkpoint were only in memory.
        let state = self.data_directory(id).join("state");
        if state.exists() {
            fs::remove_dir_all(state)?;
        }
        self.await_status(|status| status.writable && status.under_replicated_partitions > 0)?;
        thread::sleep(NOTICE);
        let others: Vec<_> =
            self.node_ids().into_iter().filter(|&node| node != self.nodes[id - 1].id()).collect();
        let (seconds, mut cost) = meter(&others, || {
            let start = Instant::now();
            self.nodes[id - 1] = self.spawn_node(id)?;
            self.await_status(|status| status.writable && status.under_replicated_partitions == 0)?;
            Ok(start.elapsed().as_secs_f64())
        })?;
        cost.broker_cpu_seconds += cpu_seconds(self.nodes[id - 1].id())?;
        Ok((seconds, cost))
    }

    fn await_status(&self, holds: impl Fn(&ClusterStatus) -> bool) -> Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let (admin, began) = (Client::connect(self.brokers()).await?.admin(), Instant::now());
            loop {
                match admin.cluster_status().await? {
                    status if holds(&status) => return Ok(()),
                    status if began.elapsed() > PATIENCE => {
                        return Err(format!("the cluster is stuck: {}", status.problems.join("; ")).into());
                    }
                    _ => tokio::time::sleep(STATUS_INTERVAL).await,
                }
            }
        })
    }
}
