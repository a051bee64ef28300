//! Logmill's side: three nodes, driven through the `logmill` command and the Rust client as a user would.
//!
//! The benchmark's own binary is both of those when it is started under their names. So one build makes all.

pub mod client;
mod jobs;
mod paced;
pub mod topologies;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::kafka::driver::Driver;
use super::kafka::jars::Jars;
use super::kafka::settings::Tuning;
use super::request::Request;
use super::{Job, NODES, System};
use crate::Result;
use crate::meter::Cost;
use crate::process::{Process, free_ports, run};

pub const COMMAND_NAME: &str = "logmill";
pub const CLIENT_NAME: &str = "logmill-bench-client";

pub struct Logmill {
    java_client: Option<Driver>,
    pub nodes: Vec<Process>,
    /// Each node's addresses: for clients, for its peers, and for Kafka's clients.
    addresses: Vec<[String; 3]>,
    flags: Vec<String>,
    directory: PathBuf,
    topics: Vec<String>,
    /// The node that a row is going to kill.
    victim: Option<usize>,
}

fn program(name: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(name);
    Ok(command)
}

impl Logmill {
    pub fn prepare(directory: &Path, flags: &[&str]) -> Result<Self> {
        let ports = free_ports::<{ 3 * NODES }>()?;
        let addresses = ports.as_chunks().0.iter().map(|ports| ports.map(|port| format!("127.0.0.1:{port}")));
        Ok(Self {
            java_client: None,
            nodes: Vec::new(),
            addresses: addresses.collect(),
            flags: flags.iter().map(|flag| (*flag).to_owned()).collect(),
            directory: directory.to_owned(),
            topics: Vec::new(),
            victim: None,
        })
    }

    pub fn start(directory: &Path) -> Result<Self> {
        Self::start_with(directory, &[])
    }

    pub fn start_with(directory: &Path, flags: &[&str]) -> Result<Self> {
        let mut logmill = Self::prepare(directory, flags)?;
        logmill.launch()?;
        logmill.await_ready()?;
        Ok(logmill)
    }

    /// Makes [`System::java_client`] available.
    pub fn attach_java_client(&mut self, jars: &Jars, tuning: &Tuning) -> Result<()> {
        let brokers: Vec<_> = self.addresses.iter().map(|[.., kafka]| kafka.as_str()).collect();
        let home = self.directory.join("driver");
        self.java_client = Some(Driver::start(jars, &brokers.join(","), &home, &tuning.settings())?);
        Ok(())
    }

    fn data_directory(&self, id: usize) -> PathBuf {
        self.directory.join(format!("node-{id}"))
    }

    fn spawn_node(&self, id: usize) -> Result<Process> {
        let peers = self.addresses.iter().zip(1..).map(|([_, address, _], id)| format!("{id}={address}"));
        let ([client, peer, kafka], data) = (&self.addresses[id - 1], self.data_directory(id));
        let mut command = program(COMMAND_NAME)?;
        command.args(["serve", "--node-id", &id.to_string(), "--peers", &Vec::from_iter(peers).join(",")]);
        command.args(["--listen", client, "--peer-listen", peer, "--kafka-listen", kafka]);
        command.args(["--http-listen", "127.0.0.1:0", "--stop-with-stdin", "--data-dir"]).arg(&data);
        command.args(&self.flags).stdin(Stdio::piped()).stdout(Stdio::null());
        Process::spawn(&mut command, &data.with_extension("log"))
    }

    /// Work that two nodes finished is no measurement.
    fn check_nodes(&mut self) -> Result<()> {
        for (node, id) in self.nodes.iter_mut().zip(1..) {
            if let Some(status) = node.0.try_wait()? {
                return Err(format!("node {id} has ended with {status}").into());
            }
        }
        Ok(())
    }

    fn brokers(&self) -> String {
        Vec::from_iter(self.addresses.iter().map(|[client, ..]| client.as_str())).join(",")
    }

    pub fn command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = program(COMMAND_NAME)?;
        command.args(["--broker", &self.brokers(), "--timeout", "600"]).args(arguments);
        Ok(command)
    }

    pub fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        run(&mut self.command(arguments)?)
    }

    pub fn ask<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T> {
        Ok(serde_json::from_slice(&self.run(&[arguments, &["--json"]].concat())?)?)
    }
}

impl System for Logmill {
    fn launch(&mut self) -> Result<()> {
        self.nodes = (1..=NODES).map(|id| self.spawn_node(id)).collect::<Result<_>>()?;
        Ok(())
    }

    fn await_ready(&mut self) -> Result<()> {
        self.run(&["cluster", "status", "--wait-healthy"]).map(drop)
    }

    fn node_ids(&self) -> Vec<u32> {
        self.nodes.iter().map(Process::id).collect()
    }

    fn tune(&mut self, tuning: &Tuning) -> Result<()> {
        self.java_client.iter_mut().try_for_each(|client| client.tune(&tuning.settings()))
    }

    fn create_topic(&mut self, topic: &str, partitions: u32) -> Result<()> {
        self.run(&["topic", "create", topic, "--replicas", "3", "--partitions", &partitions.to_string()])?;
        self.topics.push(topic.to_owned());
        self.await_ready()
    }

    fn delete_topics(&mut self, prefix: &str) -> Result<()> {
        self.check_nodes()?;
        let doomed: Vec<_> = self.topics.extract_if(.., |topic| topic.starts_with(prefix)).collect();
        doomed.iter().try_for_each(|topic| self.run(&["topic", "delete", topic]).map(drop))
    }

    fn request(&mut self, request: &Request) -> Result<Value> {
        let answer = run(program(CLIENT_NAME)?.arg(self.brokers()).arg(serde_json::to_string(request)?))?;
        Ok(serde_json::from_slice(&answer)?)
    }

    fn java_client(&mut self) -> Result<&mut Driver> {
        Ok(self.java_client.as_mut().ok_or("this cluster has no Java client")?)
    }

    fn run_job(&mut self, job: &Job) -> Result<f64> {
        let start = Instant::now();
        self.submit(job)?;
        self.await_job(job)?;
        Ok(start.elapsed().as_secs_f64())
    }

    fn start_job(&mut self, job: &Job) -> Result<()> {
        self.run_job(job)?;
        self.await_ready()
    }

    fn start_spread_job(&mut self, job: &Job) -> Result<()> {
        self.start_job(job)
    }

    fn await_job(&mut self, job: &Job) -> Result<()> {
        self.run(&["job", "wait", &job.name]).map(drop)
    }

    fn busiest_process(&mut self, job: &Job) -> Result<u32> {
        self.await_ready()?;
        let victim = *self.victim.insert(self.busiest_node(&job.name)?.0);
        Ok(self.nodes[victim - 1].id())
    }

    fn restore_stores(&mut self, job: &Job) -> Result<(f64, Cost)> {
        self.restart_without_state(job)
    }

    fn stop_job(&mut self, job: &Job) -> Result<()> {
        if let Some(id) = self.victim.take() {
            self.nodes[id - 1].kill();
            self.nodes[id - 1] = self.spawn_node(id)?;
        }
        self.check_nodes()?;
        self.delete(job)?;
        self.await_ready()
    }

    fn as_logmill(&self) -> Option<&Logmill> {
        Some(self)
    }
}
