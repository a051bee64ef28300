//! Operating jobs on Logmill.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::time::{Duration, Instant};

use logmill::client::Client;
use serde::Deserialize;

use super::Logmill;
use super::client::PATIENCE;
use crate::Result;
use crate::meter::{Cost, cpu_seconds, meter};
use crate::system::{Job, NODES, System};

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

    /// Times the cluster from its start until every task runs, which needs the whole of its store. The nodes
    /// restore their standbys meanwhile.
    pub(super) fn restart_without_state(&mut self, job: &Job) -> Result<(f64, Cost)> {
        self.await_ready()?;
        self.nodes.clear();
        // Stores that are too small for a checkpoint were only in memory.
        let states = (1..=NODES).map(|id| self.data_directory(id).join("state"));
        states.filter(|state| state.exists()).try_for_each(fs::remove_dir_all)?;
        let ((seconds, broker_cpu_seconds), cost) = meter(&[], || {
            let start = Instant::now();
            self.launch()?;
            self.await_running_tasks(&job.name)?;
            Ok((
                start.elapsed().as_secs_f64(),
                self.node_ids().into_iter().map(cpu_seconds).sum::<Result<_>>()?,
            ))
        })?;
        Ok((seconds, Cost { broker_cpu_seconds, ..cost }))
    }

    fn await_running_tasks(&self, job: &str) -> Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let (jobs, began) = (Client::connect(self.brokers()).await?.jobs(), Instant::now());
            loop {
                let mut tasks = jobs.describe(job).await?.stages.into_iter().flat_map(|stage| stage.tasks);
                match tasks.find(|task| task.state != "running") {
                    None => return Ok(()),
                    Some(task) if began.elapsed() > PATIENCE => {
                        return Err(format!("task {} is still {}", task.partition, task.state).into());
                    }
                    Some(_) => tokio::time::sleep(STATUS_INTERVAL).await,
                }
            }
        })
    }
}
