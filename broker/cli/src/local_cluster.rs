//! Nodes as child processes on loopback, for `dev` and `demo`.
//!
//! Each child watches a pipe from us and exits when that closes, so none outlives us, even after kill -9.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use logmill_broker::CLIENT_PORT;
use logmill_console::HTTP_PORT;
use logmill_kafka::KAFKA_PORT;

use crate::error::{Context, Failure, Result};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct LocalNode {
    pub id: u32,
    pub address: String,
    pub kafka_address: String,
    pub http_address: String,
    pub log: PathBuf,
    child: Child,
}

impl LocalNode {
    pub fn process_id(&self) -> u32 {
        self.child.id()
    }

    /// Why it ended, if it has.
    fn ending(&mut self) -> Option<String> {
        let status = self.child.try_wait().ok()??;
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        let last_line = log.lines().last().filter(|_| status.code().is_some());
        let cause =
            last_line.map(|line| format!(": {}", line.trim_start_matches("error: "))).unwrap_or_default();
        Some(format!("node {} ended ({status}){cause}", self.id))
    }
}

/// Kills the node as kill -9 does. That loses nothing which was acknowledged.
impl Drop for LocalNode {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) struct LocalCluster {
    pub nodes: Vec<LocalNode>,
}

impl LocalCluster {
    /// Node N has the client port `first_port + 2(N-1)`, and the next one for its peers. 0 picks free ports.
    /// With the default first port, the Kafka and HTTP ports count up from their defaults if those are free.
    pub fn start(size: u16, directory: &Path, first_port: u16) -> Result<Self> {
        let own_ports = reserve_ports(size * 2, first_port)?;
        let from_default = |default| match first_port {
            CLIENT_PORT => reserve_ports(size, default).or_else(|_| reserve_ports(size, 0)),
            _ => reserve_ports(size, 0),
        };
        // All are held at once, so that no free port is picked twice.
        let [addresses, kafka_addresses, http_addresses] =
            [own_ports, from_default(KAFKA_PORT)?, from_default(HTTP_PORT)?]
                .map(|ports| ports.into_iter().map(|(address, _listener)| address).collect::<Vec<_>>());
        let pairs = || addresses.chunks(2).zip(1u32..);
        let peers: Vec<_> = pairs().map(|(pair, id)| format!("{id}={}", pair[1])).collect();
        let program = std::env::current_exe().context("cannot find this program's own file")?;
        let mut nodes = Vec::new();
        for (((pair, id), kafka_address), http_address) in pairs().zip(kafka_addresses).zip(http_addresses) {
            let log = directory.join(format!("node-{id}.log"));
            let mut command = Command::new(&program);
            command.args([
                "serve",
                "--stop-with-stdin",
                "--node-id",
                &id.to_string(),
                "--peers",
                &peers.join(","),
            ]);
            command.args(["--listen", &pair[0], "--peer-listen", &pair[1], "--kafka-listen", &kafka_address]);
            command
                .args(["--http-listen", &http_address, "--data-dir"])
                .arg(directory.join(format!("node-{id}")));
            // Settings that are meant for a real node would make these collide.
            for (name, _) in
                std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LOGMILL_"))
            {
                command.env_remove(name);
            }
            // In a group of their own, they leave Ctrl-C to us.
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null());
            command.stderr(File::create(&log).context(format_args!("cannot create {}", log.display()))?);
            let child = command.spawn().context("cannot start a node")?;
            nodes.push(LocalNode { id, address: pair[0].clone(), kafka_address, http_address, log, child });
        }
        Ok(Self { nodes })
    }

    pub fn brokers(&self) -> String {
        self.nodes.iter().map(|node| node.address.as_str()).collect::<Vec<_>>().join(",")
    }

    pub fn kill(&mut self, id: u32) {
        self.nodes.retain(|node| node.id != id);
    }

    /// Waits for a node to end by itself, and says why it did.
    pub async fn next_ending(&mut self) -> String {
        loop {
            if let Some((id, ending)) = self.nodes.iter_mut().find_map(|node| Some((node.id, node.ending()?)))
            {
                self.kill(id);
                return ending;
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    /// Runs `work`, but fails at once if a node ends meanwhile.
    pub async fn while_alive<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            result = work => result,
            ending = self.next_ending() => Err(Failure::new(ending)),
        }
    }
}

fn reserve_ports(count: u16, first_port: u16) -> Result<Vec<(String, TcpListener)>> {
    let bind = |index: u16| {
        let port = if first_port == 0 { Some(0) } else { first_port.checked_add(index) };
        let port = port.ok_or_else(|| Failure::usage("--port is too high for this many nodes"))?;
        let advice = "stop what is using it, or choose other ports with --port";
        let failure =
            |error| Failure::new(format_args!("cannot listen on 127.0.0.1:{port}: {error}; {advice}"));
        let listener = TcpListener::bind(("127.0.0.1", port)).map_err(failure)?;
        Ok((listener.local_addr().map_err(failure)?.to_string(), listener))
    };
    (0..count).map(bind).collect()
}
