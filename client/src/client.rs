//! The handle on a cluster, from which producers, consumers and the admin calls are made.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use logmill_proto::v1::ErrorCode;
use tokio::time::{Instant, timeout_at};
use tonic::{Response, Status};

use crate::channel::{Channel, Credentials, Security, Tls};
use crate::nodes::{Connection, Nodes};
use crate::retry::{Attempts, Retry, bounded};
use crate::routes::Routes;
use crate::{Error, Result};

/// A generated gRPC client on a channel, with the API's message size limit.
macro_rules! stub {
    ($client:ident, $channel:expr) => {
        $client::new($channel).max_decoding_message_size(logmill_proto::MAX_MESSAGE_BYTES)
    };
}

/// The closure that [`Client::call`] takes: `rpc!(AdminClient::create_topic, request)`.
macro_rules! rpc {
    ($client:ident :: $method:ident, $request:expr) => {
        |channel| {
            let request = $request.clone();
            async move { $crate::client::stub!($client, channel).$method(request).await }
        }
    };
}

pub(crate) use {rpc, stub};

type RetryObserver = Arc<dyn Fn(&Retry<'_>) + Send + Sync>;

/// The settings of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    bootstrap: String,
    timeout: Duration,
    metadata_max_age: Duration,
    name: String,
    on_retry: Option<RetryObserver>,
    trust: Option<Trust>,
    credentials: Credentials,
}

/// Whose certificates a client with TLS takes.
#[derive(Clone)]
enum Trust {
    System,
    File(PathBuf),
    Given(Tls),
}

impl ClientBuilder {
    /// How long a call, a write or a read retries through elections and lost connections. 30 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = bounded(timeout);
        self
    }

    /// How often producers and consumers look for added partitions. 10 s by default.
    pub fn metadata_max_age(mut self, age: Duration) -> Self {
        self.metadata_max_age = bounded(age).max(Duration::from_millis(10));
        self
    }

    /// A label for this program in group descriptions.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Calls `observer` before each retry, on the task that retries. It must not block.
    pub fn on_retry(mut self, observer: impl Fn(&Retry<'_>) + Send + Sync + 'static) -> Self {
        self.on_retry = Some(Arc::new(observer));
        self
    }

    /// Connects with TLS, and trusts the system's certificate authorities.
    pub fn tls(mut self) -> Self {
        self.trust = Some(Trust::System);
        self
    }

    /// Connects with TLS, and trusts only the authorities in this PEM file. A node's self-signed certificate will do.
    pub fn tls_ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.trust = Some(Trust::File(path.into()));
        self
    }

    /// For a client inside a node, which trusts what the node does.
    #[doc(hidden)]
    pub fn tls_config(mut self, config: Option<Arc<rustls::ClientConfig>>) -> Self {
        self.trust = config.map(|config| Trust::Given(Tls(config)));
        self
    }

    /// Logs in by SCRAM-SHA-256, which never sends the password. The client renews the login by itself.
    ///
    /// ```no_run
    /// # async fn run(password: String) -> logmill_client::Result<()> {
    /// let builder = logmill_client::Client::builder("db1.example.com").tls_ca_file("ca.pem");
    /// let client = builder.login("billing", password).connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn login(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.credentials = Credentials::Password { user: user.into(), password: password.into() };
        self
    }

    /// Uses the token of a login made elsewhere. Calls fail once it has expired.
    pub fn token(self, token: impl Into<String>) -> Self {
        let token = token.into();
        self.token_source(move || token.clone())
    }

    /// Asks `source` for the token before each call. It must not block. An empty token stands for no login.
    pub fn token_source(mut self, source: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.credentials = Credentials::Token(Arc::new(source));
        self
    }

    /// Makes the client, which connects when first used. Fails only on a malformed address, or if the certificate
    /// authorities cannot be read.
    pub fn build(mut self) -> Result<Client> {
        let tls = match self.trust.take() {
            None => None,
            Some(Trust::System) => Some(Tls::trusting(None, &["h2"])?),
            Some(Trust::File(path)) => Some(Tls::trusting(Some(&path), &["h2"])?),
            Some(Trust::Given(tls)) => Some(tls),
        };
        let nodes = Nodes::new(&self.bootstrap, Security::new(tls, std::mem::take(&mut self.credentials)))?;
        Ok(Client(Arc::new(Shared { settings: self, nodes, routes: Routes::default() })))
    }

    /// Makes the client, and waits until a node answers.
    pub async fn connect(self) -> Result<Client> {
        let client = self.build()?;
        client.refresh_routes(&[]).await?;
        Ok(client)
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("bootstrap", &self.bootstrap).finish_non_exhaustive()
    }
}

/// A handle on one cluster. Clones share its connections and what it knows of leaders.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    settings: ClientBuilder,
    nodes: Nodes,
    routes: Routes,
}

impl Client {
    /// Connects with the default settings. See [`builder`](Self::builder) for `bootstrap`.
    pub async fn connect(bootstrap: impl Into<String>) -> Result<Self> {
        Self::builder(bootstrap).connect().await
    }

    /// Starts from `HOST[:PORT]`, or several with commas. One live node is enough to find the rest.
    pub fn builder(bootstrap: impl Into<String>) -> ClientBuilder {
        ClientBuilder {
            bootstrap: bootstrap.into(),
            timeout: Duration::from_secs(30),
            metadata_max_age: Duration::from_secs(10),
            name: "logmill-client".into(),
            on_retry: None,
            trust: None,
            credentials: Credentials::None,
        }
    }

    /// How long operations retry before they fail.
    pub fn timeout(&self) -> Duration {
        self.0.settings.timeout
    }

    pub(crate) fn metadata_max_age(&self) -> Duration {
        self.0.settings.metadata_max_age
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.settings.name
    }

    pub(crate) fn nodes(&self) -> &Nodes {
        &self.0.nodes
    }

    pub(crate) fn routes(&self) -> &Routes {
        &self.0.routes
    }

    pub(crate) fn report_retry(&self, error: &Error, elapsed: Duration) {
        tracing::debug!(%error, ?elapsed, "retrying");
        if let Some(observer) = &self.0.settings.on_retry {
            observer(&Retry { error, elapsed });
        }
    }

    /// Makes a call that any node takes, retrying transient failures on other nodes until the timeout.
    pub(crate) async fn call<T, F>(&self, call: impl FnMut(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call_within(self.timeout(), call).await
    }

    /// Like [`call`](Self::call), for one that is meant to take long. `Duration::MAX` means no limit.
    pub(crate) async fn call_within<T, F>(
        &self,
        timeout: Duration,
        mut call: impl FnMut(Channel) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut attempts = Attempts::new(self, timeout);
        loop {
            match self.attempt(self.nodes().any()?, attempts.deadline(), &mut call).await {
                Ok(answer) => return Ok(answer),
                Err(error) => attempts.failed(error).await?,
            }
        }
    }

    /// Makes one call to one node.
    pub(crate) async fn attempt<T, F>(
        &self,
        Connection { address, channel }: Connection,
        deadline: Instant,
        call: impl FnOnce(Channel) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let error = match timeout_at(deadline, call(channel)).await {
            Ok(Ok(response)) => return Ok(response.into_inner()),
            Ok(Err(status)) => Error::from_node(&address, status),
            Err(_) => Error::refused(ErrorCode::OutcomeUnknown, format!("{address} did not answer")),
        };
        if error.is(ErrorCode::Unavailable) || error.is(ErrorCode::OutcomeUnknown) {
            self.nodes().suspect(&address);
        }
        Err(error)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("bootstrap", &self.nodes().bootstrap()).finish_non_exhaustive()
    }
}
