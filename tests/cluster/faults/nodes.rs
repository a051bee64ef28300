//! Node processes that are reached only through the [`Network`].

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use logmill_client::Client;
use logmill_tests::{PATIENCE, binary, eventually, once};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};

use super::network::Network;

/// How often the cluster is asked whether it has recovered.
const ASK_EVERY: Duration = Duration::from_millis(100);

pub struct Nodes {
    pub network: Network,
    dir: PathBuf,
    nodes: BTreeMap<u32, Node>,
}

struct Node {
    /// The proxies for native and Kafka clients.
    client: SocketAddr,
    kafka: SocketAddr,
    /// Where it really listens for native clients.
    direct: SocketAddr,
    flags: String,
    process: Option<Child>,
}

impl Nodes {
    /// Starts them with these flags, with their disks and logs in `dir`.
    pub async fn found(count: u32, dir: &Path, flags: &str) -> Self {
        // An address of its own keeps other tests off a killed node's ports.
        let host = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(2..255));
        let mut this = Self { network: Network::default(), dir: dir.into(), nodes: BTreeMap::new() };
        let (mut reserved, mut peers) = (Vec::new(), Vec::new());
        for id in 1..=count {
            let (mut flags, mut proxies) = (format!("serve --node-id {id} {flags}"), Vec::new());
            for (listen, advertise) in [
                ("listen", "advertise"),
                ("kafka-listen", "advertise-kafka"),
                ("peer-listen", "advertise-peer"),
            ] {
                let listener = TcpListener::bind((host, 0)).unwrap();
                let address = listener.local_addr().unwrap();
                let proxy = this.network.proxy(id, address, listen == "peer-listen").await;
                flags += &format!(" --{listen} {address} --{advertise} {proxy}");
                reserved.push(listener);
                proxies.push(proxy);
            }
            peers.push(format!("{id}={}", proxies[2]));
            let direct = reserved[reserved.len() - 3].local_addr().unwrap();
            this.nodes
                .insert(id, Node { client: proxies[0], kafka: proxies[1], direct, flags, process: None });
        }
        drop(reserved);
        this.nodes.values_mut().for_each(|node| node.flags += &format!(" --peers {}", peers.join(",")));
        this.start_stopped();
        this
    }

    pub fn ids(&self) -> Vec<u32> {
        self.nodes.keys().copied().collect()
    }

    /// The folder that stands for a node's disk, which may be a file system of its own.
    pub fn disk(&self, id: u32) -> PathBuf {
        self.dir.join(format!("disk-{id}"))
    }

    pub fn data_dir(&self, id: u32) -> PathBuf {
        self.disk(id).join("data")
    }

    pub fn pid(&self, id: u32) -> u32 {
        self.nodes[&id].process.as_ref().expect("the node is running").id()
    }

    pub fn kafka_addresses(&self) -> Vec<String> {
        self.nodes.values().map(|node| node.kafka.to_string()).collect()
    }

    pub fn bootstrap(&self) -> String {
        self.nodes.values().map(|node| node.client.to_string()).collect::<Vec<_>>().join(",")
    }

    /// Starts a node, which takes writes while its disk has this much room.
    pub fn start(&mut self, id: u32, min_free_bytes: u64) {
        fs::create_dir_all(self.disk(id)).unwrap();
        // Through a pipe, so that what it prints is kept while it cannot write files.
        let (mut output, input) = io::pipe().unwrap();
        let mut log = File::options().create(true).append(true).open(self.log_path(id)).unwrap();
        std::thread::spawn(move || io::copy(&mut output, &mut log));
        // With this signal ignored, a write past the limit on file sizes fails as on a bad disk.
        let mut serve = Command::new("sh");
        serve
            .args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"])
            .arg(binary().with_file_name("logmill-fault-node"));
        serve.args(self.nodes[&id].flags.split_whitespace()).arg("--data-dir").arg(self.data_dir(id));
        serve.args(["--min-free-bytes", &min_free_bytes.to_string(), "--stop-with-stdin"]);
        serve.env("LOGMILL_HTTP_LISTEN", "off");
        serve.stdin(Stdio::piped()).stdout(input.try_clone().unwrap()).stderr(input);
        let process = serve.spawn().unwrap();
        self.network.set_process(id, process.id());
        assert!(self.process(id).replace(process).is_none(), "node {id} was running");
    }

    pub fn start_stopped(&mut self) {
        for id in self.ids() {
            if self.process(id).is_none() {
                self.start(id, 4 << 20);
            }
        }
    }

    /// `kill -9`, at the same moment.
    pub fn kill(&mut self, ids: &[u32]) {
        self.assert_alive();
        ids.iter().for_each(|id| self.signal(*id, Signal::KILL));
        for id in ids {
            self.process(*id).take().unwrap().wait().unwrap();
        }
    }

    /// SIGTERM, after which the node must exit by itself with success.
    pub async fn stop(&mut self, id: u32) {
        // Until it listens, it has not taken over the signal.
        self.wait_started(id).await;
        self.signal(id, Signal::TERM);
        let status = eventually("the node exits", async || self.exited(id).ok_or(id)).await;
        assert!(status.success(), "node {id} answered SIGTERM with {status}");
    }

    pub fn signal(&self, id: u32, signal: Signal) {
        kill_process(Pid::from_raw(self.pid(id) as i32).unwrap(), signal).unwrap();
    }

    /// Allows a node none of a resource, or as much as before.
    pub fn allow(&self, id: u32, resource: Resource, allowed: bool) {
        let maximum = getrlimit(resource).maximum;
        let limit = Rlimit { current: if allowed { maximum } else { Some(0) }, maximum };
        prlimit(Pid::from_raw(self.pid(id) as i32), resource, limit).unwrap();
    }

    /// How a node has ended, if it has since this was last asked.
    fn exited(&mut self, id: u32) -> Option<ExitStatus> {
        let status = self.process(id).as_mut()?.try_wait().unwrap()?;
        *self.process(id) = None;
        Some(status)
    }

    pub fn assert_alive(&mut self) {
        for id in self.ids() {
            assert_eq!(self.exited(id), None, "node {id} ended by itself");
        }
    }

    pub async fn wait_started(&mut self, id: u32) {
        self.ask(id).await;
    }

    /// Waits until every node says that the cluster is healthy.
    pub async fn wait_healthy(&mut self) {
        for id in self.ids() {
            eventually("the cluster is healthy", async || {
                let status = self.ask(id).await;
                if !status.healthy {
                    tokio::time::sleep(ASK_EVERY).await;
                }
                once(status, |status| status.healthy && status.nodes.len() == self.nodes.len())
            })
            .await;
        }
    }

    /// A node survives a panic in one replica or task, and its clients might not notice.
    pub fn assert_no_panics(&self) {
        for id in self.ids() {
            let log = String::from_utf8_lossy(&fs::read(self.log_path(id)).unwrap()).into_owned();
            assert_eq!(log.lines().find(|line| line.contains("panicked at")), None, "node {id} panicked");
        }
    }

    /// Asks a node itself, past the proxy and whatever is cut.
    async fn ask(&mut self, id: u32) -> logmill_client::ClusterStatus {
        let address = self.nodes[&id].direct.to_string();
        let admin = Client::builder(address).timeout(PATIENCE / 20).build().unwrap().admin();
        eventually("the node answers", async || {
            self.assert_alive();
            admin.cluster_status().await
        })
        .await
    }

    fn process(&mut self, id: u32) -> &mut Option<Child> {
        &mut self.nodes.get_mut(&id).unwrap().process
    }

    fn log_path(&self, id: u32) -> PathBuf {
        self.dir.join(format!("node-{id}.log"))
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for process in self.nodes.values_mut().filter_map(|node| node.process.as_mut()) {
            let _ = process.kill();
            let _ = process.wait();
        }
        for id in self.ids().into_iter().filter(|_| std::thread::panicking()) {
            let log = String::from_utf8_lossy(&fs::read(self.log_path(id)).unwrap_or_default()).into_owned();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- node {id} ---\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}
