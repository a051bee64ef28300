//! The HTTP listener's settings, and its place in `serve`.

use std::io::ErrorKind;

use logmill_broker::{Broker, NodeConfig, NodeError};
use logmill_console::{HTTP_PORT, HttpConfig, HttpListener};

use crate::error::{Failure, Result};
use crate::settings::Settings;

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct HttpSettings {
    /// Where to serve the console, metrics and tables, or "off" [default: HOST:9180, or a free port if that is taken]
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "HTTP")]
    http_listen: Option<String>,
    /// Further host names that requests may use, such as a proxy's; the node's own names and addresses always work
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = parse_host, help_heading = "HTTP")]
    http_allowed_host: Vec<String>,
}

fn parse_host(text: &str) -> std::result::Result<String, &'static str> {
    let is_name =
        !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "._-:[]".contains(it));
    is_name
        .then(|| text.to_owned())
        .ok_or("give a name such as logmill.example.com, with no scheme, path or *")
}

/// Where to listen, unless HTTP is turned off.
pub(crate) fn listen_address(settings: &Settings) -> Result<Option<String>> {
    let given = &settings.http.http_listen;
    let is_on = given.as_deref() != Some("off");
    is_on.then(|| settings.listen_address("--http-listen", given, HTTP_PORT)).transpose()
}

pub(crate) fn bind(settings: &Settings, node: &NodeConfig) -> Result<Option<HttpListener>> {
    let Some(listen) = listen_address(settings)? else { return Ok(None) };
    let mut config = HttpConfig::default();
    config.listen = listen;
    config.allowed_hosts.clone_from(&settings.http.http_allowed_host);
    config.allowed_hosts.extend(node.advertise.iter().chain(&node.advertise_peer).cloned());
    let listener = match HttpListener::bind(config.clone()) {
        // Another node on this host may have the default port, which is no reason not to start.
        Err(NodeError::Listen { address, cause, .. })
            if settings.http.http_listen.is_none() && cause.kind() == ErrorKind::AddrInUse =>
        {
            config.listen = settings.listen_address("--host", &None, 0)?;
            HttpListener::bind(config).inspect(|moved| {
                let port = moved.address().port();
                tracing::warn!("{address} is in use, so HTTP gets port {port}; fix one with --http-listen");
            })
        }
        bound => bound,
    };
    listener.map(Some).map_err(Failure::new)
}

/// Starts serving, and gives the address as the node's first line shows it.
pub(crate) fn serve(listener: Option<HttpListener>, broker: Broker) -> Result<String> {
    let Some(listener) = listener else { return Ok("off".to_owned()) };
    let (address, scheme) = (listener.address(), if broker.uses_tls() { "https" } else { "http" });
    let client_of = |caller: Broker| async move { crate::sql::client_of(&caller).await };
    listener.serve(broker, client_of).map_err(Failure::new)?;
    tracing::info!("the console is at {scheme}://{address}");
    Ok(address.to_string())
}
