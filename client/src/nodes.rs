//! The addresses that the client knows, and one HTTP/2 connection to each.

use std::{collections::HashMap, net::Ipv6Addr, sync::Arc, time::Duration};

use logmill_proto::v1::NodeAddress;
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::transport::Endpoint;

use crate::channel::{Channel, Security};
use crate::{Error, Result};

const DEFAULT_PORT: u16 = 9190;
/// A node that hangs keeps its sockets open, so only an unanswered ping reveals it.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a node that failed is asked last.
const SUSPICION: Duration = Duration::from_secs(10);
const STREAM_WINDOW_BYTES: u32 = 16 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
const FRAME_BYTES: u32 = 1 << 20;

/// A node to call.
#[derive(Clone)]
pub(crate) struct Connection {
    pub address: String,
    pub channel: Channel,
}

pub(crate) struct Nodes {
    bootstrap: Vec<String>,
    security: Arc<Security>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    members: Vec<NodeAddress>,
    channels: HashMap<String, Channel>,
    failed_at: HashMap<String, Instant>,
    turn: usize,
}

impl Nodes {
    /// Reads a list of the form `HOST[:PORT][,...]`.
    pub fn new(bootstrap: &str, security: Arc<Security>) -> Result<Self> {
        let entries = bootstrap.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let bootstrap = entries.map(with_port).collect::<Result<Vec<_>>>()?;
        if bootstrap.is_empty() {
            return Err(Error::usage("no node address was given; write HOST[:PORT], or several with commas"));
        }
        Ok(Self { bootstrap, security, state: Mutex::default() })
    }

    pub fn learn(&self, members: Vec<NodeAddress>) {
        let state = &mut *self.state.lock();
        let known = |address: &String| {
            self.bootstrap.contains(address) || members.iter().any(|node| node.address == *address)
        };
        state.channels.retain(|address, _| known(address));
        state.failed_at.retain(|address, _| known(address));
        state.members = members;
    }

    /// The next node in turn, so that one with a stale view is not asked twice in a row.
    pub fn any(&self) -> Result<Connection> {
        let state = &mut *self.state.lock();
        let mut addresses: Vec<&String> = self.bootstrap.iter().collect();
        let members = state.members.iter().filter(|node| !self.bootstrap.contains(&node.address));
        addresses.extend(members.map(|node| &node.address));
        let turn = state.turn % addresses.len();
        addresses.rotate_left(turn);
        state.turn = state.turn.wrapping_add(1);
        let suspicion = |address: &&String| {
            let failed_at = state.failed_at.get(*address).filter(|at| at.elapsed() < SUSPICION);
            (failed_at, state.members.iter().any(|node| node.address == **address && !node.alive))
        };
        let address = addresses.into_iter().min_by_key(suspicion).unwrap_or(&self.bootstrap[0]).clone();
        state.connect(address, &self.security)
    }

    pub fn by_id(&self, id: u32) -> Option<Connection> {
        let mut state = self.state.lock();
        let address = state.members.iter().find(|node| node.id == id)?.address.clone();
        state.connect(address, &self.security).ok()
    }

    pub fn suspect(&self, address: &str) {
        self.state.lock().failed_at.insert(address.into(), Instant::now());
    }

    pub fn bootstrap(&self) -> String {
        self.bootstrap.join(",")
    }
}

impl State {
    fn connect(&mut self, address: String, security: &Arc<Security>) -> Result<Connection> {
        if let Some(channel) = self.channels.get(&address) {
            return Ok(Connection { channel: channel.clone(), address });
        }
        let channel = Channel::new(endpoint(&address)?, &address, security.clone());
        self.channels.insert(address.clone(), channel.clone());
        Ok(Connection { address, channel })
    }
}

fn endpoint(address: &str) -> Result<Endpoint> {
    Ok(Endpoint::from_shared(format!("http://{address}"))
        .map_err(|_| bad_address(address))?
        .tcp_nodelay(true)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES))
}

fn with_port(entry: &str) -> Result<String> {
    let address = match entry.rsplit_once(':') {
        _ if entry.contains(['/', '@', '?', '#']) => return Err(bad_address(entry)),
        _ if entry.parse::<Ipv6Addr>().is_ok() => format!("[{entry}]:{DEFAULT_PORT}"),
        Some((host, port)) if !entry.ends_with(']') => match port.parse::<u16>() {
            Ok(1..) if !host.is_empty() => entry.to_owned(),
            _ => return Err(bad_address(entry)),
        },
        _ => format!("{entry}:{DEFAULT_PORT}"),
    };
    endpoint(&address).map_err(|_| bad_address(entry))?;
    Ok(address)
}

fn bad_address(address: &str) -> Error {
    Error::usage(format!(
        "{address:?} is not a node's address; write HOST or HOST:PORT, such as localhost:9190"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(bootstrap: &str) -> Result<Nodes> {
        Nodes::new(bootstrap, Security::new(None, Default::default()))
    }

    #[test]
    fn addresses_get_the_default_port() {
        let nodes = nodes("a, b:1 ,::1,[::2],[::3]:4,").unwrap();
        assert_eq!(nodes.bootstrap(), "a:9190,b:1,[::1]:9190,[::2]:9190,[::3]:4");
    }

    #[test]
    fn a_bad_address_is_named() {
        for bad in ["a:", ":1", "a:99999", "a:0", "a:b", "http://a:1", "a b", "user@a"] {
            let message = nodes(bad).err().expect(bad).to_string();
            assert!(message.starts_with(&format!("{bad:?} is not")), "{message}");
        }
        assert!(nodes(" , ").is_err());
    }

    #[tokio::test]
    async fn nodes_take_turns_and_a_failed_one_is_asked_last() {
        let nodes = nodes("a,b,c").unwrap();
        let next = || nodes.any().unwrap().address;
        assert_eq!([next(), next(), next()], ["a:9190", "b:9190", "c:9190"]);
        nodes.suspect("a:9190");
        assert_eq!([next(), next(), next()], ["b:9190", "b:9190", "c:9190"]);
    }
}
