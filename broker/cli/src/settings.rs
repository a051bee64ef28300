//! The settings of `serve`. Each is a flag, a `LOGMILL_*` variable and a TOML key, in that order of rank.
//!
//! The variables and keys are derived from the flags, so a new setting is one new field.

mod transport;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Command};
use logmill_broker::{CLIENT_PORT, NodeConfig, NodeError, NodeId, PEER_PORT};
use logmill_kafka::{KAFKA_PORT, KafkaConfig, KafkaListener};

use crate::error::{Context, Failure, Result};

#[derive(Args, Clone, Debug)]
pub(crate) struct Settings {
    /// A TOML file with any of these settings, such as node-id = 1
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// This node's number, unique in the cluster
    #[arg(long, value_name = "ID", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    node_id: u32,
    /// Where everything is stored
    #[arg(long, value_name = "DIR", default_value = "logmill-data")]
    data_dir: PathBuf,
    /// The address that every listener binds and advertises, at its default port
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The founding nodes' peer addresses, this node's included
    #[arg(long, value_name = "ID=HOST[:PORT],...", value_delimiter = ',', value_parser = parse_peer)]
    peers: Vec<(u32, String)>,
    /// Peer addresses in a running cluster to join
    #[arg(long, value_name = "HOST[:PORT],...", value_delimiter = ',')]
    join: Vec<String>,
    /// A label for what fails together; replicas are spread over labels
    #[arg(long, value_name = "LABEL")]
    rack: Option<String>,

    /// Where to listen for clients; port 0 picks a free one [default: HOST:9190]
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Listeners")]
    listen: Option<String>,
    /// The address that clients are told, if not the bound one
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Listeners")]
    advertise: Option<String>,
    /// Where to listen for other nodes [default: HOST:9191]
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Listeners")]
    peer_listen: Option<String>,
    /// The address that other nodes are told, if not the bound one
    #[arg(long, alias = "peer-advertise", value_name = "HOST[:PORT]", help_heading = "Listeners")]
    advertise_peer: Option<String>,

    /// Where to listen for Kafka's clients, or "off" [default: HOST:9092, or a free port if that is taken]
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Kafka")]
    kafka_listen: Option<String>,
    /// The address that Kafka's clients are told, if not the bound one
    #[arg(long, alias = "kafka-advertise", value_name = "HOST[:PORT]", help_heading = "Kafka")]
    advertise_kafka: Option<String>,
    /// Whether a Kafka client creates a topic by asking for it
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set, help_heading = "Kafka")]
    kafka_auto_create_topics: bool,
    /// How long an empty group's first rebalance waits for further members
    #[arg(long, value_name = "MS", default_value_t = 3000, help_heading = "Kafka")]
    kafka_initial_rebalance_delay_ms: u32,

    /// How long a node is unreachable before its replicas are rebuilt on others [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Tuning")]
    rebuild_after: Option<Duration>,
    /// Writes are refused while the disk has less free space [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Tuning")]
    min_free_bytes: Option<u64>,
    /// Writes are refused while this node's logs hold more [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Tuning")]
    max_log_bytes: Option<u64>,
    /// The rate of sending whole logs to new or far-behind replicas [default: 100MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Tuning")]
    move_bytes_per_second: Option<u64>,
    /// How often retention and compaction look for work [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Tuning")]
    clean_interval: Option<Duration>,
    /// The time between two checks of every checksum in this node's logs [default: 168h]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Tuning")]
    scrub_interval: Option<Duration>,
    /// The memory for jobs' state, beyond which it spills to disk [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Tuning")]
    state_budget_bytes: Option<u64>,

    #[command(flatten)]
    pub http: crate::http::HttpSettings,
    #[command(flatten)]
    transport: transport::TransportSettings,
    #[command(flatten)]
    access: crate::access_settings::AccessSettings,
    #[command(flatten)]
    pub logging: crate::logging::LogSettings,
    /// Exit when stdin closes, so that the node never outlives the program that started it
    #[arg(long, help_heading = "Process")]
    pub stop_with_stdin: bool,
}

impl Settings {
    pub fn node_config(&self) -> Result<NodeConfig> {
        let mut config = NodeConfig::new(&self.data_dir);
        config.node_id = NodeId(self.node_id);
        for (id, address) in &self.peers {
            if config.peers.insert(NodeId(*id), with_port("--peers", address, PEER_PORT)?).is_some() {
                return Err(Failure::usage(format_args!("--peers lists node {id} twice")));
            }
        }
        let own_entry = config.peers.get(&config.node_id);
        if !self.peers.is_empty() && own_entry.is_none() {
            return Err(Failure::usage(format_args!(
                "--peers does not list node {}; correct --node-id, or add a node to a running cluster with --join",
                self.node_id
            )));
        }
        if !self.peers.is_empty() && !self.join.is_empty() {
            return Err(Failure::usage(
                "--peers founds a cluster and --join enters one; give only one of them",
            ));
        }
        config.join =
            self.join.iter().map(|address| with_port("--join", address, PEER_PORT)).collect::<Result<_>>()?;

        config.listen = self.listen_address("--listen", &self.listen, CLIENT_PORT)?;
        let peer_port = own_entry.and_then(|address| port_of(address)).unwrap_or(PEER_PORT);
        config.peer_listen = self.listen_address("--peer-listen", &self.peer_listen, peer_port)?;
        let advertise_peer = self.advertise_peer.clone().or(own_entry.cloned());
        config.transport = self.transport.config()?;
        self.access.apply(&mut config)?;
        self.check_exposure(&config)?;
        config.advertise = advertised("--advertise", &self.advertise, &config.listen)?;
        config.advertise_peer = advertised("--advertise-peer", &advertise_peer, &config.peer_listen)?;

        config.rack = self.rack.clone().unwrap_or_default();
        config.rebuild_after = self.rebuild_after.unwrap_or(config.rebuild_after);
        config.min_free_bytes = self.min_free_bytes.unwrap_or(config.min_free_bytes);
        config.max_log_bytes = self.max_log_bytes;
        config.move_bytes_per_second =
            self.move_bytes_per_second.unwrap_or(config.move_bytes_per_second).max(1);
        config.clean_interval = self.clean_interval.unwrap_or(config.clean_interval);
        config.scrub_interval = self.scrub_interval.unwrap_or(config.scrub_interval);
        config.state_budget_bytes = self.state_budget_bytes.unwrap_or(config.state_budget_bytes);
        Ok(config)
    }

    /// Checks all listeners before any is bound.
    fn check_exposure(&self, config: &NodeConfig) -> Result {
        config.check_own_exposure().map_err(Failure::usage)?;
        if self.kafka_listen.as_deref() != Some("off") {
            let address = self.listen_address("--kafka-listen", &self.kafka_listen, KAFKA_PORT)?;
            config.check_exposure("--kafka-listen", &address).map_err(Failure::usage)?;
        }
        if let Some(address) = crate::http::listen_address(self)? {
            config.check_exposure("--http-listen", &address).map_err(Failure::usage)?;
        }
        Ok(())
    }

    /// Binds the Kafka port, unless it is turned off.
    pub fn kafka_listener(&self, node: &NodeConfig) -> Result<Option<KafkaListener>> {
        if self.kafka_listen.as_deref() == Some("off") {
            return Ok(None);
        }
        // Kafka itself or another node may have the default port, which is no reason not to start.
        let may_move = self.kafka_listen.is_none() && self.advertise_kafka.is_none();
        match KafkaListener::bind(self.kafka_config(node, KAFKA_PORT)?) {
            Err(NodeError::Listen { address, cause, .. })
                if may_move && cause.kind() == ErrorKind::AddrInUse =>
            {
                let probe = std::net::TcpListener::bind(self.listen_address("--host", &None, 0)?);
                let port =
                    probe.and_then(|probe| probe.local_addr()).context("cannot find a free port")?.port();
                tracing::warn!(
                    "{address} is in use, so Kafka's clients get port {port}; fix one with --kafka-listen"
                );
                KafkaListener::bind(self.kafka_config(node, port)?)
            }
            bound => bound,
        }
        .map(Some)
        .map_err(Failure::new)
    }

    fn kafka_config(&self, node: &NodeConfig, default_port: u16) -> Result<KafkaConfig> {
        let mut config = KafkaConfig::default();
        config.listen = self.listen_address("--kafka-listen", &self.kafka_listen, default_port)?;
        // On all interfaces, Kafka's clients reach the node by the same name as other clients.
        let on_all =
            config.listen.parse().is_ok_and(|bound: std::net::SocketAddr| bound.ip().is_unspecified());
        let client_host =
            node.advertise.as_ref().and_then(|address| Some(address.rsplit_once(':')?.0.to_owned()));
        let given = self.advertise_kafka.clone().or(client_host.filter(|_| on_all));
        config.advertise = advertised("--advertise-kafka", &given, &config.listen)?;
        config.auto_create_topics = self.kafka_auto_create_topics;
        config.initial_rebalance_delay = Duration::from_millis(self.kafka_initial_rebalance_delay_ms.into());
        Ok(config)
    }

    /// A listener's own flag, in which the host or the port may be left out, or else `--host`.
    pub fn listen_address(&self, flag: &str, given: &Option<String>, default_port: u16) -> Result<String> {
        if port_of(&self.host).is_some() {
            return Err(Failure::usage("--host takes no port; set ports with --listen and --peer-listen"));
        }
        match given.as_deref().map(|given| (given, given.strip_prefix(':').unwrap_or(given).parse())) {
            None => with_port("--host", &self.host, default_port),
            Some((_, Ok(port))) => with_port("--host", &self.host, port),
            Some((given, Err(_))) => with_port(flag, given, default_port),
        }
    }
}

/// A host name is advertised as it is written, because what it resolves to may change.
fn advertised(flag: &str, given: &Option<String>, listen: &str) -> Result<Option<String>> {
    let port = port_of(listen).unwrap_or(0);
    let address = match (given, listen.parse::<std::net::SocketAddr>()) {
        (Some(given), _) => with_port(flag, given, port)?,
        (None, Ok(bound)) if bound.ip().is_unspecified() => {
            return Err(Failure::usage(format_args!(
                "others cannot reach this node at {listen}; give its address with {flag}"
            )));
        }
        (None, Err(_)) if port != 0 => listen.to_owned(),
        (None, _) => return Ok(None),
    };
    if port_of(&address) == Some(0) {
        return Err(Failure::usage(format_args!("{flag} needs a port other than 0")));
    }
    Ok(Some(address))
}

fn port_of(address: &str) -> Option<u16> {
    let (host, port) = address.rsplit_once(':')?;
    port.parse().ok().filter(|_| !host.contains(':') || host.ends_with(']'))
}

fn with_port(flag: &str, address: &str, default_port: u16) -> Result<String> {
    let address = address.trim();
    let (host, port) = match (port_of(address), address.rsplit_once(':')) {
        (Some(port), Some((host, _))) => (host, port),
        _ => (address, default_port),
    };
    if let Ok(ip) = host.trim_start_matches('[').trim_end_matches(']').parse::<std::net::Ipv6Addr>() {
        return Ok(format!("[{ip}]:{port}"));
    }
    if host.is_empty() || !host.chars().all(|symbol| symbol.is_ascii_alphanumeric() || "._-".contains(symbol))
    {
        return Err(Failure::usage(format_args!("{flag}: {address:?} is not HOST or HOST:PORT")));
    }
    Ok(format!("{host}:{port}"))
}

pub(crate) fn parse_peer(text: &str) -> std::result::Result<(u32, String), &'static str> {
    let peer =
        text.split_once('=').and_then(|(id, address)| Some((id.trim().parse().ok()?, address.to_owned())));
    peer.filter(|(id, _)| *id > 0).ok_or("write each as ID=HOST[:PORT], such as 1=10.0.0.1,2=10.0.0.2")
}

/// Seconds, or a span such as `500ms` or `1h30m`.
pub(crate) fn parse_duration(text: &str) -> std::result::Result<Duration, &'static str> {
    let span = || Duration::try_from(text.parse::<jiff::SignedDuration>().ok()?).ok();
    let duration = crate::connection::parse_seconds(text).ok().or_else(span);
    duration.filter(|duration| !duration.is_zero()).ok_or("give a time such as 500ms, 30s, 10m or 2h")
}

/// Bytes, or a number with a unit: KB is 1,000 bytes, and KiB or K is 1,024.
pub(crate) fn parse_size(text: &str) -> std::result::Result<u64, &'static str> {
    let (number, unit) =
        text.split_at(text.find(|symbol: char| symbol.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let power = unit.chars().next().and_then(|prefix| "bkmgt".find(prefix));
    let scale = match (power, unit.get(1..)) {
        (None, None) => Some(1),
        (Some(power), Some("" | "i" | "ib")) => Some(1024u64.pow(power as u32)),
        (Some(power), Some("b")) => Some(1000u64.pow(power as u32)),
        _ => None,
    };
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    number
        .zip(scale)
        .map(|(number, scale)| (number * scale as f64) as u64)
        .ok_or("give a size such as 4096, 500MB or 2GiB")
}

/// Gives each flag of `serve` its variable.
pub(crate) fn with_variables(serve: Command) -> Command {
    serve.mut_args(|flag| {
        let variable = format!("LOGMILL_{}", flag.get_id().as_str().to_uppercase());
        flag.env(variable).hide_env(true)
    })
}

/// Makes a file's values the defaults of the flags, which ranks them below flags and variables.
pub(crate) fn with_file(mut serve: Command, path: &Path) -> Result<Command> {
    let file = path.display();
    let text = std::fs::read_to_string(path).context(format_args!("cannot read {file}"))?;
    let table: toml::Table =
        text.parse().map_err(|error| Failure::usage(format_args!("{file} is not valid TOML: {error}")))?;
    for (key, value) in table {
        let id = key.replace('-', "_");
        let Some(flag) = serve.get_arguments().find(|flag| *flag.get_id() == id && id != "config") else {
            return Err(Failure::usage(format_args!(
                "{file} has the unknown key {key:?}; the keys are the flags in `logmill serve --help`, without the dashes"
            )));
        };
        let value = flag_value(&value);
        // Trying it as a flag gives the same checks and messages, where a bad default would be a panic.
        let trial = Command::new("serve")
            .no_binary_name(true)
            .arg(flag.clone().env(None).num_args(1).action(clap::ArgAction::Set));
        if let Err(error) = trial.try_get_matches_from([format!("--{}={value}", id.replace('_', "-"))]) {
            let cause = error.to_string();
            let cause = cause.lines().next().unwrap_or_default().trim_start_matches("error: ");
            return Err(Failure::usage(format_args!("{file}, key {key:?}: {cause}")));
        }
        serve = serve.mut_arg(id, |flag| flag.default_value(value));
    }
    Ok(serve)
}

fn flag_value(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Array(items) => items.iter().map(flag_value).collect::<Vec<_>>().join(","),
        toml::Value::Table(pairs) => pairs
            .iter()
            .map(|(key, value)| format!("{key}={}", flag_value(value)))
            .collect::<Vec<_>>()
            .join(","),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::*;

    fn config(file: &str, flags: &str) -> std::result::Result<NodeConfig, String> {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::fs::write(&path, file).unwrap();
        let read = || {
            let serve = with_file(Settings::augment_args(Command::new("serve")).no_binary_name(true), &path)?;
            let matches = serve.try_get_matches_from(flags.split_whitespace()).unwrap();
            Settings::from_arg_matches(&matches).unwrap().node_config()
        };
        read().map_err(|failure| format!("{failure:?}"))
    }

    #[test]
    fn the_host_sets_every_listener() {
        let config =
            config("", "--insecure --node-id 2 --host 10.0.0.2 --peers 1=10.0.0.1,2=10.0.0.2:7000").unwrap();
        assert_eq!((&*config.listen, &*config.peer_listen), ("10.0.0.2:9190", "10.0.0.2:7000"));
        assert_eq!(config.peers[&NodeId(1)], "10.0.0.1:9191");
    }

    #[test]
    fn listeners_may_leave_out_the_host_or_the_port() {
        let config =
            config("", "--insecure --host ::1 --listen :0 --peer-listen 0.0.0.0 --advertise-peer db1")
                .unwrap();
        assert_eq!((&*config.listen, &*config.peer_listen), ("[::1]:0", "0.0.0.0:9191"));
        assert_eq!(config.advertise_peer.as_deref(), Some("db1:9191"));
    }

    #[test]
    fn only_the_default_kafka_port_gives_way_when_it_is_taken() {
        let bind = |flags: &str| {
            let serve = Settings::augment_args(Command::new("serve")).no_binary_name(true);
            let flags = format!("--host 127.0.90.92 {flags}");
            let settings =
                Settings::from_arg_matches(&serve.get_matches_from(flags.split_whitespace())).unwrap();
            settings
                .kafka_listener(&settings.node_config().unwrap())
                .map_err(|failure| format!("{failure:?}"))
        };
        let [first, second] = [bind("").unwrap().unwrap(), bind("").unwrap().unwrap()];
        assert_ne!(second.address().port(), KAFKA_PORT);
        let taken = format!("--kafka-listen :{}", first.address().port());
        assert!(bind(&taken).unwrap_err().contains("choose another with --kafka-listen"));
        assert!(bind("--kafka-listen off").unwrap().is_none());
    }

    #[test]
    fn flags_outrank_the_file() {
        let file = "node_id = 2\nrack = 'a'\nrebuild-after = '1h'\nmax-log-bytes = '1.5GiB'\nstop-with-stdin = true\n\
                    [peers]\n1 = 'one'\n2 = 'two'";
        let config = config(file, "--rack b").unwrap();
        assert_eq!((config.node_id, &*config.rack, config.peers.len()), (NodeId(2), "b", 2));
        assert_eq!((config.rebuild_after.as_secs(), config.max_log_bytes), (3600, Some(3 << 29)));
    }

    #[test]
    fn mistakes_are_named() {
        for (file, flags, expected) in [
            ("nodeid = 1", "", "unknown key"),
            ("node-id = 'one'", "", "invalid value 'one'"),
            ("node-id = ", "", "not valid TOML"),
            ("", "--node-id 3 --peers 1=a,2=b", "does not list node 3"),
            ("", "--peers 1=a,1=b", "twice"),
            ("", "--peers 1=a --join b", "only one"),
            ("", "--host 0.0.0.0", "--insecure"),
            ("insecure = true", "--host 0.0.0.0", "--advertise"),
            ("tls-cert = 'node.pem'", "", "both --tls-cert and --tls-key"),
            ("", "--host a:1", "takes no port"),
            ("", "--join a:99999", "not HOST or HOST:PORT"),
        ] {
            let error = config(file, flags).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
