//! A proxy in front of every listener, through which any pair of parties can be cut off, one way or both.
//!
//! A node advertises one address to all, so the proxy tells callers apart by which process has their socket.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::{JoinSet, spawn_blocking},
};

/// The party that stands for all clients. The others are the nodes, by id.
pub const CLIENTS: u32 = 0;
const SLOW_DELAY: Duration = Duration::from_millis(150);

/// What is wrong from one party to another. Whatever is held back arrives when the cut ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Its bytes are held back, on the connections of both.
    Mute,
    /// Its bytes are delayed.
    Slow,
    /// The connections that it opens hang, in both directions.
    Hang,
    /// The connections that it opens are closed.
    Close,
}

type Cuts = BTreeMap<(u32, u32), Cut>;
type Processes = Arc<Mutex<BTreeMap<u32, u32>>>;

/// The machine's table of connections, and when reading it began. Reading it is slow, so one reading serves all who
/// wait. Otherwise nodes on a busy machine give up and call again faster than they can be told apart.
static SOCKETS: tokio::sync::Mutex<Option<(Instant, String)>> = tokio::sync::Mutex::const_new(None);

#[derive(Default)]
pub struct Network {
    cuts: watch::Sender<Cuts>,
    processes: Processes,
    proxies: JoinSet<()>,
}

impl Network {
    /// Gives the address of a new proxy for a node's listener.
    pub async fn proxy(&mut self, node: u32, target: SocketAddr, for_peers: bool) -> SocketAddr {
        let listener = TcpListener::bind((target.ip(), 0)).await.unwrap();
        let (address, cuts, processes) =
            (listener.local_addr().unwrap(), self.cuts.subscribe(), self.processes.clone());
        self.proxies.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (caller, source) = listener.accept().await.unwrap();
                while connections.try_join_next().is_some() {}
                let (cuts, processes) = (cuts.clone(), processes.clone());
                connections.spawn(async move {
                    let callee = TcpStream::connect(target).await.ok()?;
                    let from = if for_peers { owner(source, address, processes).await? } else { CLIENTS };
                    relay(caller, callee, (from, node), cuts).await
                });
            }
        });
        address
    }

    pub fn set_process(&self, node: u32, pid: u32) {
        self.processes.lock().unwrap().insert(node, pid);
    }

    pub fn cut(&self, from: u32, to: u32, cut: Cut) {
        self.cuts.send_modify(|cuts| cuts.extend([((from, to), cut)]));
    }

    pub fn heal(&self) {
        self.cuts.send_replace(Cuts::new());
    }
}

/// The node that has the connection between these addresses.
async fn owner(source: SocketAddr, proxy: SocketAddr, processes: Processes) -> Option<u32> {
    let socket = std::path::PathBuf::from(format!("socket:[{}]", inode(source, proxy).await?));
    let has_socket = move |pid: u32| {
        let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        descriptors.any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|open| open == socket))
    };
    let processes = processes.lock().unwrap().clone();
    spawn_blocking(move || processes.into_iter().find(|(_, pid)| has_socket(*pid)))
        .await
        .ok()?
        .map(|(node, _)| node)
}

/// That of the caller's socket, unless it has been closed.
async fn inode(source: SocketAddr, proxy: SocketAddr) -> Option<u64> {
    let hex = |address: SocketAddr| match address {
        SocketAddr::V4(v4) => format!("{:08X}:{:04X}", u32::from_ne_bytes(v4.ip().octets()), v4.port()),
        SocketAddr::V6(_) => unreachable!("nodes listen on IPv4"),
    };
    let (asked, ends) = (Instant::now(), [hex(source), hex(proxy)].join(" "));
    let mut sockets = SOCKETS.lock().await;
    if sockets.as_ref().is_none_or(|(read, _)| *read < asked) {
        let read = || fs::read_to_string("/proc/net/tcp").ok();
        *sockets = Some((Instant::now(), spawn_blocking(read).await.ok()??));
    }
    let (_, table) = sockets.as_ref()?;
    table[table.find(&ends)?..].split_whitespace().nth(8)?.parse().ok().filter(|inode| *inode != 0)
}

async fn relay(
    mut caller: TcpStream,
    mut callee: TcpStream,
    link: (u32, u32),
    mut cuts: watch::Receiver<Cuts>,
) -> Option<()> {
    caller.set_nodelay(true).and(callee.set_nodelay(true)).ok()?;
    let ((from_caller, to_caller), (from_callee, to_callee)) = (caller.split(), callee.split());
    let there = pump(from_caller, to_callee, link, link, cuts.clone());
    let back = pump(from_callee, to_caller, link, (link.1, link.0), cuts.clone());
    tokio::select! {
        biased;
        _ = cuts.wait_for(|cuts| cuts.get(&link) == Some(&Cut::Close)) => None,
        ended = there => ended,
        ended = back => ended,
    }
}

/// A cut holds back the end of a stream too.
async fn pump(
    mut source: ReadHalf<'_>,
    mut sink: WriteHalf<'_>,
    link: (u32, u32),
    direction: (u32, u32),
    mut cuts: watch::Receiver<Cuts>,
) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = source.read(&mut buffer).await.unwrap_or(0);
        let open =
            |cuts: &Cuts| cuts.get(&direction) != Some(&Cut::Mute) && cuts.get(&link) != Some(&Cut::Hang);
        let slow = cuts.wait_for(open).await.ok()?.get(&direction) == Some(&Cut::Slow);
        if slow {
            tokio::time::sleep(SLOW_DELAY).await;
        }
        if length == 0 {
            return Some(());
        }
        sink.write_all(&buffer[..length]).await.ok()?;
    }
}

#[tokio::test]
async fn a_cut_one_way_holds_back_only_its_own_bytes_until_it_ends() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut network = Network::default();
    network.set_process(2, std::process::id());
    let proxy = network.proxy(1, listener.local_addr().unwrap(), true).await;
    let mut two = TcpStream::connect(proxy).await.unwrap();
    let (mut one, _) = listener.accept().await.unwrap();

    network.cut(2, 1, Cut::Mute);
    two.write_u8(21).await.unwrap();
    for byte in 0..10 {
        one.write_u8(byte).await.unwrap();
        assert_eq!(two.read_u8().await.unwrap(), byte);
    }
    assert_eq!(one.try_read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    network.heal();
    assert_eq!(one.read_u8().await.unwrap(), 21);
    network.cut(2, 1, Cut::Close);
    assert!(one.read_u8().await.is_err());
}
