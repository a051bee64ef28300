//! Kafka's side: three brokers, and the Java driver in `kafka/src` that runs its clients.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::Result;
use crate::process::{Process, free_ports, last_lines, run};
use crate::system::{Consumed, Counts, System, Timed};

const CLUSTER_ID: &str = "bG9nbWlsbC1iZW5jaG1hcg";

/// The jars of one Kafka release, and the compiled driver.
pub struct Jars {
    class_path: String,
}

impl Jars {
    pub fn fetch(version: &str, cache: &Path) -> Result<Self> {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("kafka");
        let home = cache.join(format!("kafka-{version}"));
        let (lib, classes) = (home.join("lib"), home.join("classes"));
        if !lib.exists() {
            eprintln!("Getting Kafka {version} with Maven");
            let partial = home.join("lib.partial");
            run(Command::new("mvn")
                .args(["--batch-mode", "--quiet", "--file"])
                .arg(sources.join("pom.xml"))
                .args(["dependency:copy-dependencies", "-DincludeScope=runtime"])
                .arg(format!("-Dkafka.version={version}"))
                .arg(format!("-DoutputDirectory={}", partial.display())))?;
            fs::rename(partial, &lib)?;
        }
        let class_path = format!("{}/*:{}", lib.display(), classes.display());
        let files =
            fs::read_dir(sources.join("src"))?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        run(Command::new("javac").args(["-proc:none", "-cp", &class_path, "-d"]).arg(&classes).args(files))?;
        Ok(Self { class_path })
    }

    /// The parallel collector gives more throughput than Kafka's default, G1, which is chosen for short pauses.
    fn java(&self, heap: &str, main_class: &str) -> Command {
        let mut command = Command::new("java");
        command.args([format!("-Xms{heap}"), format!("-Xmx{heap}")]);
        command.args([
            "-XX:+UseParallelGC",
            "-Dfile.encoding=UTF-8",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        ]);
        command.args(["-cp", &self.class_path, main_class]).stdin(Stdio::null()).stdout(Stdio::null());
        command
    }
}

pub struct Kafka {
    commands: ChildStdin,
    answers: BufReader<ChildStdout>,
    directory: PathBuf,
    _processes: Vec<Process>,
}

impl Kafka {
    pub fn start(jars: &Jars, directory: &Path) -> Result<Self> {
        let ports: [u16; 6] = free_ports()?;
        let (client_ports, controller_ports) = ports.split_at(3);
        let mut processes = Vec::new();
        for id in 1..=3 {
            let file = directory.join(format!("node-{id}.properties"));
            fs::write(&file, properties(id, client_ports[id - 1], controller_ports, directory))?;
            run(jars
                .java("256m", "kafka.tools.StorageTool")
                .args(["format", "-t", CLUSTER_ID, "-c"])
                .arg(&file))?;
            processes.push(Process::spawn(
                jars.java("1g", "kafka.Kafka").arg(&file),
                &file.with_extension("log"),
            )?);
        }
        let brokers: Vec<_> = client_ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let mut command = jars.java("3g", "Driver");
        command
            .arg(brokers.join(","))
            .arg(directory.join("state"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut driver = Process::spawn(&mut command, &directory.join("driver.log"))?;
        let commands = driver.0.stdin.take().ok_or("the driver has no stdin")?;
        let answers = BufReader::new(driver.0.stdout.take().ok_or("the driver has no stdout")?);
        processes.push(driver);
        let mut kafka = Self { commands, answers, directory: directory.to_owned(), _processes: processes };
        kafka.tell(&["await-brokers", "3"])?;
        Ok(kafka)
    }

    fn ask<T: DeserializeOwned>(&mut self, words: &[&str]) -> Result<T> {
        writeln!(self.commands, "{}", words.join("\t"))?;
        let mut answer = String::new();
        if self.answers.read_line(&mut answer)? == 0 {
            let log = last_lines(&fs::read(self.directory.join("driver.log"))?);
            return Err(format!(
                "Kafka failed at {}; its logs are in {}\n{log}",
                words[0],
                self.directory.display()
            )
            .into());
        }
        Ok(serde_json::from_str(&answer)?)
    }

    fn tell(&mut self, words: &[&str]) -> Result<()> {
        self.ask::<IgnoredAny>(words).map(drop)
    }
}

fn properties(id: usize, client_port: u16, controller_ports: &[u16], directory: &Path) -> String {
    let voters: Vec<_> =
        controller_ports.iter().zip(1..).map(|(port, id)| format!("{id}@127.0.0.1:{port}")).collect();
    let (voters, controller_port) = (voters.join(","), controller_ports[id - 1]);
    let data = directory.join(format!("node-{id}"));
    format!(
        "process.roles=broker,controller
node.id={id}
controller.quorum.voters={voters}
listeners=PLAINTEXT://127.0.0.1:{client_port},CONTROLLER://127.0.0.1:{controller_port}
advertised.listeners=PLAINTEXT://127.0.0.1:{client_port}
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
log.dirs={}
auto.create.topics.enable=false
default.replication.factor=3
min.insync.replicas=2
offsets.topic.num.partitions=3
transaction.state.log.num.partitions=3
group.initial.rebalance.delay.ms=500
add.partitions.to.txn.retry.backoff.max.ms=2000
log.segment.delete.delay.ms=0
log.initial.task.delay.ms=0
socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1
replica.socket.receive.buffer.bytes=-1
replica.fetch.max.bytes=4194304
replica.fetch.response.max.bytes=33554432
",
        data.display()
    )
}

impl System for Kafka {
    fn name(&self) -> &'static str {
        "Kafka"
    }

    fn runs_on_jvm(&self) -> bool {
        true
    }

    fn create_topic(&mut self, topic: &str, partitions: u32) -> Result<()> {
        self.tell(&["create", topic, &partitions.to_string()])
    }

    fn clear(&mut self) -> Result<()> {
        self.tell(&["delete-all"])
    }

    fn produce(&mut self, topic: &str, records: u64, record_size: usize) -> Result<Timed> {
        self.ask(&["produce", topic, &records.to_string(), &record_size.to_string()])
    }

    fn consume(&mut self, topic: &str) -> Result<Consumed> {
        self.ask(&["consume", topic])
    }

    fn load_lines(&mut self, topic: &str, file: &Path) -> Result<()> {
        self.tell(&["load", topic, &file.to_string_lossy()])
    }

    fn count_words(&mut self, input: &str, output: &str, words: u64) -> Result<Timed> {
        self.tell(&["start-wordcount", input, output])?;
        self.ask(&["await-wordcount", &words.to_string()])
    }

    fn finish_counting(&mut self, _output: &str) -> Result<Counts> {
        self.ask(&["stop-wordcount"])
    }
}
