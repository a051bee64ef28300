//! Logmill's side: three nodes, driven through the `logmill` command as a user would.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::process::{Process, free_ports, run};
use crate::system::{Consumed, Counts, System, Timed};

/// Started under this name, the benchmark's own binary is the `logmill` command. So one build makes both.
pub const PROGRAM_NAME: &str = "logmill";

pub struct Logmill {
    pub nodes: Vec<Process>,
    brokers: String,
    topics: Vec<String>,
}

fn program() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(PROGRAM_NAME);
    Ok(command)
}

impl Logmill {
    pub fn start(directory: &Path) -> Result<Self> {
        Self::start_with(directory, &[])
    }

    pub fn start_with(directory: &Path, settings: &[&str]) -> Result<Self> {
        let addresses = free_ports::<6>()?.map(|port| format!("127.0.0.1:{port}"));
        let (client_addresses, peer_addresses) = addresses.split_at(3);
        let peers: Vec<_> =
            peer_addresses.iter().zip(1..).map(|(address, id)| format!("{id}={address}")).collect();
        let mut nodes = Vec::new();
        for id in 1..=3 {
            let data = directory.join(format!("node-{id}"));
            let mut command = program()?;
            command.args(["serve", "--node-id", &id.to_string(), "--peers", &peers.join(",")]);
            command.args(["--kafka-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]).args(settings);
            command.args(["--listen", &client_addresses[id - 1], "--peer-listen", &peer_addresses[id - 1]]);
            command
                .arg("--data-dir")
                .arg(&data)
                .arg("--stop-with-stdin")
                .stdin(Stdio::piped())
                .stdout(Stdio::null());
            nodes.push(Process::spawn(&mut command, &data.with_extension("log"))?);
        }
        let logmill = Self { nodes, brokers: client_addresses.join(","), topics: Vec::new() };
        logmill.run(&["cluster", "status", "--wait-healthy"])?;
        Ok(logmill)
    }

    pub fn command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = program()?;
        command.args(["--broker", &self.brokers, "--timeout", "180"]).args(arguments);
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
    fn name(&self) -> &'static str {
        "Logmill"
    }

    fn runs_on_jvm(&self) -> bool {
        false
    }

    fn create_topic(&mut self, topic: &str, partitions: u32) -> Result<()> {
        self.run(&["topic", "create", topic, "--replicas", "3", "--partitions", &partitions.to_string()])?;
        self.topics.push(topic.to_owned());
        self.run(&["cluster", "status", "--wait-healthy"]).map(drop)
    }

    fn clear(&mut self) -> Result<()> {
        std::mem::take(&mut self.topics)
            .iter()
            .try_for_each(|topic| self.run(&["topic", "delete", topic]).map(drop))
    }

    fn produce(&mut self, topic: &str, records: u64, record_size: usize) -> Result<Timed> {
        let (records, size) = (records.to_string(), record_size.to_string());
        self.ask(&["bench", "produce", "--topic", topic, "--records", &records, "--record-size", &size])
    }

    fn consume(&mut self, topic: &str) -> Result<Consumed> {
        self.ask(&["bench", "consume", "--topic", topic])
    }

    fn load_lines(&mut self, topic: &str, file: &Path) -> Result<()> {
        self.run(&["produce", topic, &file.to_string_lossy()]).map(drop)
    }

    fn count_words(&mut self, input: &str, output: &str, _words: u64) -> Result<Timed> {
        let (input_param, output_param) = (format!("input={input}"), format!("output={output}"));
        let start = Instant::now();
        self.run(&[
            "job",
            "submit",
            output,
            "--native",
            "wordcount",
            "--param",
            &input_param,
            "--param",
            &output_param,
        ])?;
        self.run(&["job", "wait", output])?;
        Ok(Timed { seconds: start.elapsed().as_secs_f64() })
    }

    fn finish_counting(&mut self, output: &str) -> Result<Counts> {
        #[derive(Deserialize)]
        struct Update {
            key: String,
            value: u64,
        }
        self.run(&["job", "delete", output])?;
        let updates = self.run(&[
            "consume",
            output,
            "--from-beginning",
            "--to-end",
            "--json",
            "--value-format",
            "i64",
        ])?;
        let updates = serde_json::Deserializer::from_slice(&updates).into_iter::<Update>();
        updates.map(|update| Ok(update.map(|update| (update.key, update.value))?)).collect()
    }
}
