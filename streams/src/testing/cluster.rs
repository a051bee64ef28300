//! What stands in for the broker: it starts tasks, and gives them turns.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use fastrand::Rng;

use super::log::{Topic, Topics};
use super::worker::Worker;
use super::{JobFigures, TestDriverBuilder, TestError};
use crate::runtime::{
    Culprit, Destination, JobCode, Plan, Query, Row, Run, Sender, Store, Task, TaskError, TaskSetup,
    TaskStatus, Update,
};

pub(super) struct Job {
    pub plan: Arc<Plan>,
    code: Arc<dyn JobCode>,
    draining: bool,
}

pub(super) struct Cluster {
    pub now: i64,
    options: TestDriverBuilder,
    topics: Topics,
    /// A job's place here is its id.
    jobs: Vec<Job>,
    workers: Vec<Worker>,
    chaos: Option<Rng>,
    last_culprit: Option<Culprit>,
    skipped: Vec<Culprit>,
}

impl Cluster {
    pub fn new(options: TestDriverBuilder) -> Self {
        Self {
            now: options.now,
            chaos: options.seed.map(Rng::with_seed),
            options,
            topics: Topics::new(),
            jobs: Vec::new(),
            workers: Vec::new(),
            last_culprit: None,
            skipped: Vec::new(),
        }
    }

    pub fn topic(&mut self, name: &str) -> &mut Topic {
        let partitions = self.options.topics.get(name).copied().unwrap_or(self.options.partitions);
        self.topics.entry(name.to_owned()).or_insert_with(|| Topic::new(partitions))
    }

    pub fn job(&self, name: &str) -> Result<&Job, TestError> {
        self.job_id(name).map(|id| &self.jobs[id])
    }

    fn job_id(&self, name: &str) -> Result<usize, TestError> {
        let id = self.jobs.iter().position(|job| job.plan.job == name);
        id.ok_or_else(|| {
            TestError::Usage(format!("there is no job {name:?}; start() names its job \"test\""))
        })
    }

    pub fn submit(&mut self, name: &str, code: Arc<dyn JobCode>) -> Result<(), TestError> {
        if self.job(name).is_ok() {
            return Err(TestError::Usage(format!(
                "there is a job {name:?} already; update it, or use another name"
            )));
        }
        let plan = Arc::new(self.plan(name, &*code)?);
        self.jobs.push(Job { plan, code, draining: false });
        self.install(self.jobs.len() - 1);
        Ok(())
    }

    pub fn update(&mut self, name: &str, code: Arc<dyn JobCode>) -> Result<Update, TestError> {
        let id = self.job_id(name)?;
        let plan = self.plan(name, &*code)?;
        let update = self.jobs[id].plan.update_to(plan)?;
        self.restart();
        self.jobs[id].draining = true;
        let drained = self.run();
        self.jobs[id].draining = false;
        self.restart();
        drained?;
        self.jobs[id] = Job { plan: Arc::new(update.plan.clone()), code, draining: false };
        self.install(id);
        Ok(update)
    }

    fn plan(&mut self, name: &str, code: &dyn JobCode) -> Result<Plan, TestError> {
        let count = |topic: String| (topic.clone(), self.topic(&topic).partitions.len() as u32);
        Ok(code.plan(name, &code.source_topics().into_iter().map(count).collect())?)
    }

    /// Makes the topics and workers that a job's plan needs, and drops those that it does not.
    fn install(&mut self, id: usize) {
        let (job, plan) = (id as u64, self.jobs[id].plan.clone());
        for (topic, reader) in plan.repartition_topics() {
            self.topics.entry(topic.to_owned()).or_insert_with(|| Topic::new(reader.partitions));
        }
        for topic in plan.output_topics().into_keys().chain([plan.dead_letter_topic()]) {
            self.topic(&topic);
        }
        self.workers.retain(|worker| worker.sender.job != job || plan.stage(worker.sender.stage).is_some());
        for stage in &plan.stages {
            for sender in (0..stage.partitions).map(|partition| Sender { job, stage: stage.id, partition }) {
                match self.workers.iter_mut().find(|worker| worker.sender == sender) {
                    Some(worker) => worker.plan = plan.clone(),
                    None => self.workers.push(Worker::new(sender, plan.clone())),
                }
            }
        }
        // Other jobs may have gained senders or readers.
        self.restart();
    }

    pub fn crash(&mut self) {
        self.workers.iter_mut().for_each(Worker::crash);
    }

    pub fn restart(&mut self) {
        self.workers.iter_mut().filter_map(|worker| worker.running.take()).for_each(|(task, _)| task.close());
        self.crash();
    }

    pub fn skip(&mut self) {
        self.skipped.extend(self.last_culprit.take());
        self.crash();
    }

    pub fn run(&mut self) -> Result<(), TestError> {
        loop {
            let ready =
                (0..self.workers.len()).filter(|&index| self.workers[index].has_work(&self.topics, self.now));
            let mut ready: Vec<_> = ready.collect();
            if ready.is_empty() {
                return Ok(());
            }
            if let Some(rng) = &mut self.chaos {
                rng.shuffle(&mut ready);
                ready.truncate(rng.usize(1..=ready.len()));
            }
            for index in ready {
                self.with_task(index, Self::turn)?;
            }
        }
    }

    pub fn run_uncommitted(&mut self) -> Result<(), TestError> {
        (0..self.workers.len()).try_for_each(|index| {
            self.with_task(index, |cluster, index| {
                while cluster.workers[index].step(&cluster.topics, cluster.now, || usize::MAX)? == Run::Busy {
                }
                Ok(())
            })
        })
    }

    fn with_task(
        &mut self,
        index: usize,
        action: impl FnOnce(&mut Self, usize) -> Result<(), TaskError>,
    ) -> Result<(), TestError> {
        let result = self.start_task(index).and_then(|()| action(self, index));
        if let Err(error) = &result {
            self.workers[index].crash();
            if let TaskError::BadRecord { culprit, .. } = error {
                self.last_culprit = Some(culprit.clone());
            }
        }
        Ok(result?)
    }

    fn turn(&mut self, index: usize) -> Result<(), TaskError> {
        let (worker, now) = (&mut self.workers[index], self.now);
        let Some(rng) = &mut self.chaos else {
            let mut run = Run::Busy;
            while run == Run::Busy {
                run = worker.step(&self.topics, now, || usize::MAX)?;
            }
            worker.commit(&self.topics, now, run)?;
            worker.deliver(&mut self.topics, usize::MAX);
            return Ok(());
        };
        let run = worker.step(&self.topics, now, || rng.usize(0..4))?;
        if run == Run::CommitDue || rng.u8(0..3) == 0 {
            worker.commit(&self.topics, now, run)?;
        }
        worker.deliver(&mut self.topics, rng.usize(0..6));
        if rng.usize(0..40) == 0 {
            worker.crash();
        }
        Ok(())
    }

    fn start_task(&mut self, index: usize) -> Result<(), TaskError> {
        let worker = &self.workers[index];
        if worker.running.is_some() {
            return Ok(());
        }
        let (Sender { job: id, stage, partition }, plan) = (worker.sender, &worker.plan);
        let job = &self.jobs[id as usize];
        let mut setup = TaskSetup::new(plan.clone(), stage, partition);
        let written = worker.stage().outputs.iter().map(|output| output.topic.clone());
        for topic in written.chain([plan.dead_letter_topic()]) {
            let partitions = self.topics[&topic].partitions.len() as u32;
            let max_batch_bytes = self.options.max_batch_bytes;
            setup
                .destinations
                .insert(topic, Destination { partitions, max_batch_bytes, keys_required: false });
        }
        setup.progress = worker.progress.clone();
        (setup.on_error, setup.skip, setup.note_interval) = (self.options.on_error, self.skipped.clone(), 0);
        if let Some(rng) = &mut self.chaos {
            setup.cache_bytes = rng.usize(0..2000);
        }

        let mut task = Task::new(setup, job.code.stage(plan, stage)?, self.now)?;
        let inputs = &worker.stage().inputs;
        for (input, topic) in inputs.iter().map(|input| &input.topic).enumerate() {
            let writes = |other: &&Worker| other.stage().outputs.iter().any(|output| output.topic == *topic);
            let others = self.workers.iter().filter(|other| other.sender.job != id).filter(writes);
            task.set_upstream(input, &others.map(|other| other.sender).collect::<Vec<_>>());
        }
        task.set_timed_readers(self.has_timed_readers(id as usize, &mut BTreeSet::new()));
        task.set_draining(job.draining);
        let cursors = vec![None; inputs.len()];
        self.workers[index].running = Some((task, cursors));
        Ok(())
    }

    fn has_timed_readers(&self, id: usize, seen: &mut BTreeSet<usize>) -> bool {
        seen.insert(id);
        let outputs = self.jobs[id].plan.output_topics();
        self.jobs.iter().enumerate().filter(|&(other, _)| other != id).any(|(other, Job { plan, .. })| {
            plan.timed_sources().iter().any(|&topic| outputs.contains_key(topic))
                || !seen.contains(&other)
                    && plan.sources.keys().any(|topic| outputs.contains_key(topic))
                    && self.has_timed_readers(other, seen)
        })
    }

    pub fn figures(&self, name: &str) -> Result<JobFigures, TestError> {
        let id = self.job_id(name)?;
        let mut figures = JobFigures::default();
        for worker in self.workers.iter().filter(|worker| worker.sender.job == id as u64) {
            let status = worker.progress.as_deref().map(TaskStatus::read).transpose()?.unwrap_or_default();
            figures.late += status.late;
            figures.bad += status.bad;
            figures.stray_keys += status.stray_keys;
            figures.last_error = figures.last_error.or(status.last_error);
            figures.stored_rows +=
                worker.stage().stores.iter().map(|store| worker.store.rows(store.id)).sum::<usize>();
        }
        let shuffled =
            self.jobs[id].plan.repartition_topics().map(|(topic, _)| self.topics[topic].records.len());
        figures.shuffled = shuffled.sum::<usize>() as u64;
        Ok(figures)
    }

    /// Shows the committed rows that meet a query to `visit`, by key and then by window.
    pub fn query(
        &self,
        name: &str,
        query: &Query,
        mut visit: impl FnMut(Row<'_>) -> Result<(), TestError>,
    ) -> Result<(), TestError> {
        let (job, store_name) = name.split_once('/').map_or((None, name), |(job, store)| (Some(job), store));
        let plans =
            self.jobs.iter().map(|job| &*job.plan).filter(|plan| job.is_none_or(|job| plan.job == job));
        let mut found = plans.filter_map(|plan| Some((plan, plan.store(store_name)?)));
        let (Some((plan, (stage, store))), None) = (found.next(), found.next()) else {
            return Err(TestError::Usage(format!("{name:?} does not name one store; write it as JOB/STORE")));
        };
        let range = store.range(query)?;
        let strays = self.figures(&plan.job)?.stray_keys > 0;
        let only =
            query.key.as_ref().filter(|_| !strays).map(|key| store.partition_of(key, stage.partitions));
        let mut rows = Vec::new();
        for worker in self.workers.iter().filter(|worker| worker.plan.job == plan.job) {
            if worker.sender.stage == stage.id && only.is_none_or(|only| only == worker.sender.partition) {
                let mut keep = |key: &[u8], value: &[u8]| {
                    rows.push((key.to_vec(), value.to_vec()));
                    ControlFlow::Continue(())
                };
                let mut committed = worker.store.clone();
                committed.roll_back();
                committed
                    .range(store.id, &range.from, range.to.as_deref(), &mut keep)
                    .map_err(TaskError::from)?;
            }
        }
        rows.sort();
        for (key, value) in &rows {
            let row = store.row(key, Some(value))?;
            if query.matches(&row) {
                visit(row)?;
            }
        }
        Ok(())
    }
}
