//! A client of the cluster for each recent user, so that a page which refreshes does not connect each time.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use logmill_broker::Broker;
use logmill_client::Client;
use logmill_proto::v1::Error;
use parking_lot::Mutex;

const MAX_CLIENTS: usize = 32;
/// After this a client is made anew, from the nodes that the cluster has by then.
const LIFETIME: Duration = Duration::from_secs(300);

type Connect = Box<dyn Fn(Broker) -> BoxFuture<'static, Result<Client, Error>> + Send + Sync>;

pub(crate) struct Clients {
    connect: Connect,
    /// The oldest first.
    recent: Mutex<VecDeque<Entry>>,
}

#[derive(Clone)]
struct Entry {
    login: Broker,
    client: Client,
    made: Instant,
}

impl Clients {
    pub fn new(connect: Connect) -> Self {
        Self { connect, recent: Mutex::default() }
    }

    pub async fn of(&self, caller: &Broker) -> Result<Client, Error> {
        let is_callers = |entry: &Entry| entry.login.user() == caller.user();
        let found = self.recent.lock().iter().find(|entry| is_callers(entry)).cloned();
        // A client's login ends with the password that it was made under.
        if let Some(entry) = found
            && entry.made.elapsed() < LIFETIME
            && entry.login.check_login().await.is_ok()
        {
            return Ok(entry.client);
        }
        let client = (self.connect)(caller.clone()).await?;
        let mut recent = self.recent.lock();
        recent.retain(|entry| !is_callers(entry) && entry.made.elapsed() < LIFETIME);
        if recent.len() == MAX_CLIENTS {
            recent.pop_front();
        }
        recent.push_back(Entry { login: caller.clone(), client: client.clone(), made: Instant::now() });
        Ok(client)
    }
}
