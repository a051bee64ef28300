//! Node processes on loopback that a test can kill, pause, wipe and restart.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
};

use logmill_client::{Admin, Client, ClientBuilder, ClusterStatus};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use tempfile::TempDir;

use crate::{Authority, PATIENCE, eventually, once};

/// The password of the user `admin`, in a cluster that has one.
pub const ADMIN_PASSWORD: &str = "the admin's secret 4711";

/// The `logmill` command that is built with the tests.
pub fn binary() -> PathBuf {
    let test = std::env::current_exe().expect("the test's own path");
    test.ancestors().nth(2).expect("tests run from target/PROFILE/deps").join("logmill-test-node")
}

/// A cluster of real processes, numbered from 1. Dropping it kills them, and shows their logs if the test failed.
pub struct Cluster {
    dir: TempDir,
    host: Ipv4Addr,
    /// Given to every node.
    flags: Vec<String>,
    nodes: BTreeMap<u32, Node>,
    authority: Option<Authority>,
    has_admin: bool,
}

/// How a [`Cluster`] is to differ from the plainest.
#[must_use]
pub struct ClusterBuilder {
    nodes: u32,
    flags: Vec<String>,
    tls: bool,
    admin: bool,
}

impl ClusterBuilder {
    /// Further flags for every `serve`.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(owned(flags));
        self
    }

    /// TLS on every listener, with a certificate for each node. The cluster's own clients trust their authority.
    pub fn tls(self) -> Self {
        Self { tls: true, ..self }
    }

    /// Logins, and the user `admin`, as whom the cluster's own clients log in.
    pub fn admin(self) -> Self {
        Self { admin: true, ..self }
    }

    /// Founds the cluster, and waits until it is healthy.
    pub async fn start(self) -> Cluster {
        // An address of its own keeps other tests off a killed node's ports. Not every system has more than one.
        let own = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(2..255));
        let mut cluster = Cluster {
            dir: TempDir::new().unwrap(),
            host: if TcpListener::bind((own, 0)).is_ok() { own } else { Ipv4Addr::LOCALHOST },
            flags: self.flags,
            nodes: BTreeMap::new(),
            authority: self.tls.then(Authority::default),
            has_admin: self.admin,
        };
        if let Some(authority) = &cluster.authority {
            fs::write(cluster.ca_file(), authority.pem()).unwrap();
        }
        if self.admin {
            fs::write(cluster.admin_password_file(), format!("{ADMIN_PASSWORD}\n")).unwrap();
        }
        (1..=self.nodes).for_each(|id| cluster.reserve(id));
        let peers: Vec<_> = cluster.nodes.iter().map(|(id, node)| format!("{id}={}", node.peer)).collect();
        for id in 1..=self.nodes {
            cluster.node_mut(id).flags = owned(&["--peers", &peers.join(",")]);
            cluster.restart(id);
        }
        cluster.wait_healthy().await;
        cluster
    }
}

struct Node {
    client: SocketAddr,
    peer: SocketAddr,
    kafka: SocketAddr,
    http: SocketAddr,
    flags: Vec<String>,
    variables: BTreeMap<String, String>,
    process: Option<Child>,
    memory_cap_kib: Option<u64>,
}

/// A number from a process's status, such as `RssAnon`, which is its memory in KiB without mapped files.
pub fn process_status(pid: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).expect("the process is alive");
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn owned(flags: &[&str]) -> Vec<String> {
    flags.iter().map(|flag| (*flag).to_owned()).collect()
}

impl Cluster {
    /// Founds a cluster, and waits until it is healthy.
    pub async fn start(nodes: u32) -> Self {
        Self::start_with(nodes, &[]).await
    }

    /// The same, with further flags for every `serve`.
    pub async fn start_with(nodes: u32, flags: &[&str]) -> Self {
        Self::builder(nodes).flags(flags).start().await
    }

    /// For a cluster with TLS or logins.
    pub fn builder(nodes: u32) -> ClusterBuilder {
        ClusterBuilder { nodes, flags: Vec::new(), tls: false, admin: false }
    }

    /// Starts one more node with `--join` and these flags, and gives its id.
    pub fn add_node(&mut self, flags: &[&str]) -> u32 {
        let seeds: Vec<_> = self.running().iter().map(|id| self.nodes[id].peer.to_string()).collect();
        let id = self.nodes.keys().last().map_or(1, |last| last + 1);
        self.reserve(id);
        self.node_mut(id).flags = owned(&[&["--join", &seeds.join(",")], flags].concat());
        self.restart(id);
        id
    }

    /// Starts a node that is not running, with the command line that it had before.
    pub fn restart(&mut self, id: u32) {
        assert!(self.nodes[&id].process.is_none(), "node {id} is running");
        let log = File::options().create(true).append(true).open(self.log_path(id)).unwrap();
        let mut serve = self.serve_command(id);
        serve.arg("--stop-with-stdin").stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        self.node_mut(id).process = Some(serve.spawn().expect("the test node is built"));
    }

    /// The command line of a node.
    pub fn serve_command(&self, id: u32) -> Command {
        let node = &self.nodes[&id];
        let mut serve = Command::new(binary());
        serve.args(["serve", "--node-id", &id.to_string(), "--data-dir"]).arg(self.data_dir(id));
        serve.args(["--listen", &node.client.to_string(), "--peer-listen", &node.peer.to_string()]);
        serve.env("LOGMILL_KAFKA_LISTEN", node.kafka.to_string()).args(&self.flags).args(&node.flags);
        serve.env("LOGMILL_HTTP_LISTEN", node.http.to_string());
        if self.authority.is_some() {
            let (certificate, key) = self.certificate_files(id);
            serve.env("LOGMILL_TLS_CERT", certificate).env("LOGMILL_TLS_KEY", key);
            serve.env("LOGMILL_PEER_CA", self.ca_file());
        }
        if self.has_admin {
            serve.env("LOGMILL_ADMIN_PASSWORD_FILE", self.admin_password_file());
        }
        serve.envs(&node.variables);
        serve
    }

    /// Adds flags to a node's command line, for its next start.
    pub fn add_flags(&mut self, id: u32, flags: &[&str]) {
        self.node_mut(id).flags.extend(owned(flags));
    }

    /// Sets a variable in a node's environment, for its next start.
    pub fn set_variable(&mut self, id: u32, name: &str, value: &str) {
        self.node_mut(id).variables.insert(name.to_owned(), value.to_owned());
    }

    /// Restarts every node with a variable that names a file of its own: its id, in this directory.
    pub async fn restart_all_with(&mut self, variable: &str, dir: &std::path::Path) {
        let running = self.running();
        self.kill_all();
        for id in running {
            self.set_variable(id, variable, dir.join(id.to_string()).to_str().unwrap());
            self.restart(id);
        }
        self.wait_healthy().await;
    }

    /// `kill -9`.
    pub fn kill(&mut self, id: u32) {
        let mut process = self.node_mut(id).process.take().expect("the node is running");
        process.kill().unwrap();
        process.wait().unwrap();
    }

    /// `kill -9` of every node at the same moment.
    pub fn kill_all(&mut self) {
        let running = self.running();
        running.iter().for_each(|id| self.signal(*id, Signal::KILL));
        running.into_iter().for_each(|id| self.kill(id));
    }

    /// SIGTERM, after which the node must exit by itself with success.
    pub async fn stop(&mut self, id: u32) {
        self.signal(id, Signal::TERM);
        assert!(self.wait_for_exit(id).await.success());
    }

    /// Waits until a node's process ends by itself.
    pub async fn wait_for_exit(&mut self, id: u32) -> ExitStatus {
        let process = self.node_mut(id).process.as_mut().expect("the node is running");
        let status =
            eventually("the node exits", async || process.try_wait().unwrap().ok_or("it is running")).await;
        self.node_mut(id).process = None;
        status
    }

    /// SIGSTOP.
    pub fn pause(&self, id: u32) {
        self.signal(id, Signal::STOP);
    }

    /// SIGCONT.
    pub fn resume(&self, id: u32) {
        self.signal(id, Signal::CONT);
    }

    /// Says whether a running node may open further files and sockets. Those that it has stay open.
    pub fn allow_opening_files(&self, id: u32, allowed: bool) {
        let process = Pid::from_child(self.nodes[&id].process.as_ref().expect("the node is running"));
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = if allowed { maximum } else { Some(0) };
        prlimit(Some(process), Resource::Nofile, Rlimit { current, maximum }).unwrap();
    }

    /// Lets a running node take only so much more memory. Reserving more ends it, and using more of what it has
    /// reserved already fails the test when the cluster is dropped.
    pub fn cap_memory(&mut self, id: u32, more_mib: u64) {
        let (pid, more_kib) = (self.pid(id), more_mib << 10);
        let bytes = Some((process_status(pid, "VmData") + more_kib) << 10);
        prlimit(Pid::from_raw(pid as i32), Resource::Data, Rlimit { current: bytes, maximum: bytes })
            .unwrap();
        self.node_mut(id).memory_cap_kib = Some(process_status(pid, "VmHWM") + more_kib);
    }

    /// Waits until a node has printed this text.
    pub async fn wait_for_log(&self, id: u32, text: &str) {
        eventually(text, async || once(self.log(id), |log| log.contains(text))).await;
    }

    /// The ids of the nodes that have a process.
    pub fn running(&self) -> Vec<u32> {
        self.nodes.iter().filter(|(_, node)| node.process.is_some()).map(|(id, _)| *id).collect()
    }

    /// A node's data directory.
    pub fn data_dir(&self, id: u32) -> PathBuf {
        self.dir.path().join(format!("node-{id}"))
    }

    /// All that a node has printed.
    pub fn log(&self, id: u32) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path(id)).unwrap_or_default()).into_owned()
    }

    /// Where a node listens for clients.
    pub fn client_address(&self, id: u32) -> SocketAddr {
        self.nodes[&id].client
    }

    /// Where a node listens for other nodes.
    pub fn peer_address(&self, id: u32) -> SocketAddr {
        self.nodes[&id].peer
    }

    /// Where a node listens for Kafka's clients.
    pub fn kafka_address(&self, id: u32) -> SocketAddr {
        self.nodes[&id].kafka
    }

    /// Where a node serves HTTP.
    pub fn http_address(&self, id: u32) -> SocketAddr {
        self.nodes[&id].http
    }

    /// The process id of a running node.
    pub fn pid(&self, id: u32) -> u32 {
        self.nodes[&id].process.as_ref().expect("the node is running").id()
    }

    /// Who signed the nodes' certificates, in a cluster with TLS.
    pub fn authority(&self) -> &Authority {
        self.authority.as_ref().expect("the cluster has TLS")
    }

    /// The file with that authority's certificate.
    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }

    /// The files with a node's certificate and its key.
    pub fn certificate_files(&self, id: u32) -> (PathBuf, PathBuf) {
        (self.dir.path().join(format!("node-{id}.pem")), self.dir.path().join(format!("node-{id}.key")))
    }

    /// The file with [`ADMIN_PASSWORD`].
    pub fn admin_password_file(&self) -> PathBuf {
        self.dir.path().join("admin-password")
    }

    /// Every node's client address, separated by commas.
    pub fn bootstrap(&self) -> String {
        self.nodes.values().map(|node| node.client.to_string()).collect::<Vec<_>>().join(",")
    }

    /// A new client that retries for as long as a test may take.
    pub fn client(&self) -> Client {
        self.as_admin(self.client_builder()).build().unwrap()
    }

    /// The same, logged in as this user.
    pub fn client_as(&self, user: &str, password: &str) -> Client {
        self.client_builder().login(user, password).build().unwrap()
    }

    /// The settings of such a client, with no login.
    pub fn client_builder(&self) -> ClientBuilder {
        self.builder_for(self.bootstrap())
    }

    /// A client like [`Self::client`] that starts from this one node.
    pub fn client_at(&self, id: u32) -> Client {
        self.as_admin(self.builder_for(self.client_address(id).to_string())).build().unwrap()
    }

    fn builder_for(&self, bootstrap: String) -> ClientBuilder {
        let builder = Client::builder(bootstrap).timeout(PATIENCE);
        if self.authority.is_some() { builder.tls_ca_file(self.ca_file()) } else { builder }
    }

    fn as_admin(&self, builder: ClientBuilder) -> ClientBuilder {
        if self.has_admin { builder.login("admin", ADMIN_PASSWORD) } else { builder }
    }

    /// A new admin client.
    pub fn admin(&self) -> Admin {
        self.client().admin()
    }

    /// The `logmill` command, pointed at this cluster.
    pub fn command(&self) -> Command {
        let mut command = Command::new(binary());
        command.env("LOGMILL_BROKER", self.bootstrap());
        if self.authority.is_some() {
            command.env("LOGMILL_TLS_CA", self.ca_file());
        }
        if self.has_admin {
            command.env("LOGMILL_USER", "admin").env("LOGMILL_PASSWORD", ADMIN_PASSWORD);
        }
        command
    }

    /// Waits until every running node says that the cluster is healthy, and that it is part of it.
    pub async fn wait_healthy(&self) -> ClusterStatus {
        let mut last = ClusterStatus::default();
        let running = self.running();
        for id in &running {
            let admin = self.client_at(*id).admin();
            let healthy = |status: &ClusterStatus| {
                status.healthy && running.iter().all(|id| status.nodes.iter().any(|node| node.id == *id))
            };
            last = eventually("the cluster is healthy", async || {
                once(admin.cluster_status().await.unwrap(), healthy)
            })
            .await;
        }
        last
    }

    /// Waits until a running node leads the partition, and gives its id.
    pub async fn leader_of(&self, topic: &str, partition: u32) -> u32 {
        let admin = self.admin();
        eventually("the partition has a leader", async || {
            let topic = admin.describe_topic(topic).await.unwrap().metadata.unwrap();
            topic.partitions[partition as usize].leader.filter(|id| self.running().contains(id)).ok_or(topic)
        })
        .await
    }

    fn reserve(&mut self, id: u32) {
        let taken: Vec<_> =
            self.nodes.values().flat_map(|node| [node.client, node.peer, node.kafka, node.http]).collect();
        let listeners = std::iter::repeat_with(|| TcpListener::bind((self.host, 0)).unwrap());
        let free: Vec<_> =
            listeners.filter(|listener| !taken.contains(&listener.local_addr().unwrap())).take(4).collect();
        let [client, peer, kafka, http] = [0, 1, 2, 3].map(|position| free[position].local_addr().unwrap());
        self.nodes.insert(
            id,
            Node {
                client,
                peer,
                kafka,
                http,
                flags: Vec::new(),
                variables: BTreeMap::new(),
                process: None,
                memory_cap_kib: None,
            },
        );
        if let Some(authority) = &self.authority {
            let (certificate, key) = self.certificate_files(id);
            authority.issue(self.host).write(&certificate, &key);
        }
    }

    fn node_mut(&mut self, id: u32) -> &mut Node {
        self.nodes.get_mut(&id).expect("the node exists")
    }

    fn signal(&self, id: u32, signal: Signal) {
        kill_process(Pid::from_child(self.nodes[&id].process.as_ref().expect("the node is running")), signal)
            .unwrap();
    }

    fn log_path(&self, id: u32) -> PathBuf {
        self.dir.path().join(format!("node-{id}.log"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let peak_and_cap = |node: &mut Node| {
            let (cap, process) = (node.memory_cap_kib?, node.process.as_mut()?);
            let is_alive = process.try_wait().ok()?.is_none();
            Some((is_alive.then(|| process_status(process.id(), "VmHWM")), cap))
        };
        let peaks: BTreeMap<_, _> =
            self.nodes.iter_mut().filter_map(|(id, node)| Some((*id, peak_and_cap(node)?))).collect();
        for process in self.nodes.values_mut().filter_map(|node| node.process.as_mut()) {
            let _ = process.kill();
            let _ = process.wait();
        }
        for id in self.nodes.keys() {
            let log = self.log(*id);
            if std::thread::panicking() {
                let lines: Vec<_> = log.lines().collect();
                eprintln!("--- node {id} ---\n{}", lines[lines.len().saturating_sub(25)..].join("\n"));
            } else {
                // A node survives a panic in one replica or task, and a test might not notice.
                let own_panic =
                    |line: &&str| line.contains("panicked at") && !line.contains("panicked at tests/");
                assert_eq!(log.lines().find(own_panic), None, "node {id} panicked:\n{log}");
                if let Some((peak, cap)) = peaks.get(id) {
                    assert!(
                        peak.is_some_and(|peak| peak <= *cap),
                        "node {id} took {peak:?} KiB of {cap}:\n{log}"
                    );
                }
            }
        }
    }
}
