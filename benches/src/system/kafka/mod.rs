//! Kafka's side: three brokers, and the Java driver in `kafka/src` that runs its clients.

pub mod driver;
pub mod jars;
pub mod settings;

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};

use self::driver::Driver;
use self::jars::Jars;
use self::settings::{Settings, Tuning};
use super::request::{Request, Timed};
use super::{Job, NODES, System};
use crate::Result;
use crate::meter::{Cost, meter};
use crate::process::{Process, free_ports, run};

const CLUSTER_ID: &str = "bG9nbWlsbC1iZW5jaG1hcg";
const SPREAD_LIMIT: Duration = Duration::from_secs(180);

pub struct Kafka {
    driver: Driver,
    /// The further JVMs that run a spread job.
    instances: Vec<Driver>,
    nodes: Vec<Process>,
    jars: Jars,
    settings: Settings,
    brokers: String,
    directory: PathBuf,
}

impl Kafka {
    /// Formats the brokers' storage and starts the client, so that only the brokers are left to start.
    pub fn prepare(jars: Jars, directory: &Path, tuning: &Tuning) -> Result<Self> {
        let settings = tuning.settings();
        let ports: [u16; 2 * NODES] = free_ports()?;
        let (client_ports, controller_ports) = ports.split_at(NODES);
        let files: Vec<_> = (1..=NODES).map(|id| properties_file(directory, id)).collect();
        for (file, id) in files.iter().zip(1..) {
            let identity = identity(id, client_ports[id - 1], controller_ports, directory);
            fs::write(file, identity + &settings.server_properties())?;
        }
        run(jars.java("-XX:TieredStopAtLevel=1", "Format").arg(CLUSTER_ID).args(files))?;
        let brokers: Vec<_> = client_ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let (brokers, directory) = (brokers.join(","), directory.to_owned());
        let driver = Driver::start(&jars, &brokers, &directory.join("driver"), &settings)?;
        Ok(Self { driver, instances: Vec::new(), nodes: Vec::new(), jars, settings, brokers, directory })
    }

    /// An instance that is rebalancing or restoring has none.
    fn running_tasks(&mut self) -> Result<Vec<u32>> {
        self.instances.iter_mut().map(|instance| instance.ask(&json!({ "op": "running-tasks" }))).collect()
    }
}

fn properties_file(directory: &Path, id: usize) -> PathBuf {
    directory.join(format!("node-{id}.properties"))
}

fn identity(id: usize, client_port: u16, controller_ports: &[u16], directory: &Path) -> String {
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
",
        data.display()
    )
}

fn about(job: &Job, op: &str) -> Value {
    json!({ "op": op, "job": job })
}

impl System for Kafka {
    fn launch(&mut self) -> Result<()> {
        for id in 1..=NODES {
            let file = properties_file(&self.directory, id);
            let mut command = self.jars.java(self.settings.get("jvm.broker")?, "Broker");
            self.nodes.push(Process::spawn(command.arg(&file), &file.with_extension("log"))?);
        }
        Ok(())
    }

    fn await_ready(&mut self) -> Result<()> {
        self.driver.tell(&json!({ "op": "await-brokers", "count": NODES }))
    }

    fn node_ids(&self) -> Vec<u32> {
        self.nodes.iter().map(Process::id).collect()
    }

    fn tune(&mut self, tuning: &Tuning) -> Result<()> {
        self.settings = tuning.settings();
        self.driver.tune(&self.settings)?;
        self.driver.tell(&json!({ "op": "tune-brokers" }))
    }

    fn create_topic(&mut self, topic: &str, partitions: u32) -> Result<()> {
        self.driver.tell(&json!({ "op": "create-topic", "topic": topic, "partitions": partitions }))
    }

    fn delete_topics(&mut self, prefix: &str) -> Result<()> {
        self.driver.tell(&json!({ "op": "delete-topics", "prefix": prefix }))
    }

    fn request(&mut self, request: &Request) -> Result<Value> {
        self.driver.ask(request)
    }

    fn java_client(&mut self) -> Result<&mut Driver> {
        Ok(&mut self.driver)
    }

    fn run_job(&mut self, job: &Job) -> Result<f64> {
        self.run_job_within(job, None)
    }

    fn run_job_within(&mut self, job: &Job, limit: Option<f64>) -> Result<f64> {
        Ok(self.driver.ask::<Timed>(&json!({ "op": "run-job", "job": job, "limit": limit }))?.seconds)
    }

    fn start_job(&mut self, job: &Job) -> Result<()> {
        self.driver.tell(&about(job, "start-job"))
    }

    fn start_spread_job(&mut self, job: &Job) -> Result<()> {
        // Started together, they share one rebalance.
        let launch = |number| {
            let home = self.directory.join(format!("instance-{number}"));
            let mut instance = Driver::start(&self.jars, &self.brokers, &home, &self.settings)?;
            instance.tell(&about(job, "launch-job")).map(|()| instance)
        };
        let instances = thread::scope(|scope| {
            let launch = |number| scope.spawn(move || launch(number).map_err(|error| error.to_string()));
            let launches: Vec<_> = (1..=NODES).map(launch).collect();
            let finished =
                launches.into_iter().map(|launch| launch.join().unwrap_or_else(|panic| resume_unwind(panic)));
            finished.collect::<std::result::Result<_, String>>()
        });
        self.instances = instances?;
        let began = Instant::now();
        while self.running_tasks()?.contains(&0) {
            if began.elapsed() > SPREAD_LIMIT {
                return Err("Kafka Streams did not give each of its three instances a task".into());
            }
            thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    fn await_job(&mut self, job: &Job) -> Result<()> {
        self.driver.tell(&about(job, "await-job"))
    }

    fn busiest_process(&mut self, _: &Job) -> Result<u32> {
        let busiest = self.running_tasks()?.into_iter().zip(&self.instances).max_by_key(|(tasks, _)| *tasks);
        Ok(busiest.ok_or("the job is not spread")?.1.process.id())
    }

    fn restore_stores(&mut self, job: &Job) -> Result<(f64, Cost)> {
        self.stop_job(job)?;
        let (timed, cost) = meter(&self.node_ids(), || self.driver.ask::<Timed>(&about(job, "restore-job")))?;
        Ok((timed.seconds, cost))
    }

    fn stop_job(&mut self, _: &Job) -> Result<()> {
        for (instance, number) in std::mem::take(&mut self.instances).into_iter().zip(1..) {
            drop(instance);
            fs::remove_dir_all(self.directory.join(format!("instance-{number}")))?;
        }
        self.driver.tell(&json!({ "op": "stop-job" }))
    }
}
