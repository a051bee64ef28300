//! What every request passes through. It keeps other sites from using a browser to reach the node.
//!
//! | A page elsewhere could                  | So                                                 |
//! |-----------------------------------------|----------------------------------------------------|
//! | Point its own name at this node         | `Host` must be a name that the node knows          |
//! | Send requests here, with the login      | `Origin` and `Sec-Fetch-Site` must be our own      |
//! | Frame the console, or embed its answers | The headers of every answer forbid that            |
//!
//! All of it holds on loopback too, where a node without users has no other defence.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::{
    caller,
    failure::{self, Failure, Result},
    listener::Shared,
};

/// Until an answer begins. It is longer than the broker's own retries, whose errors say more.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);

/// Trusted types, with no policy allowed, turn off `innerHTML` and everything else that parses markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The names by which a request may address this node.
#[derive(Debug)]
pub(crate) struct Hosts {
    names: BTreeSet<String>,
    on_loopback: bool,
}

impl Hosts {
    pub fn new<'a>(bound: IpAddr, names: impl Iterator<Item = &'a str>) -> Self {
        let names = names.chain(["localhost"]).filter_map(host_of).collect();
        Self { names, on_loopback: bound.is_loopback() }
    }

    /// An address cannot be pointed elsewhere as a name can, and behind NAT a node does not know its own.
    fn allow(&self, authority: &str) -> bool {
        host_of(authority).is_some_and(|host| {
            let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
            self.names.contains(&host) || address.is_ok_and(|ip| ip.is_loopback() || !self.on_loopback)
        })
    }
}

fn host_of(authority: &str) -> Option<String> {
    let parsed: Authority = authority.parse().ok().filter(|_| !authority.contains('@'))?;
    Some(parsed.host().trim_end_matches('.').to_ascii_lowercase())
}

pub(crate) async fn pass(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let is_from_console = caller::is_from_console(request.headers());
    let checked = check(&shared.hosts, request.method(), request.uri().path(), request.headers());
    let mut response = match checked {
        Err(refusal) => refusal.into_response(),
        Ok(()) => match tokio::time::timeout(ANSWER_TIMEOUT, next.run(request)).await {
            Ok(response) => failure::as_json(response).await,
            Err(_) => Failure::too_slow(ANSWER_TIMEOUT).into_response(),
        },
    };
    // The challenge opens the browser's own dialog, and the console has a form instead.
    if response.status() == StatusCode::UNAUTHORIZED && !is_from_console {
        let challenge = HeaderValue::from_static("Basic realm=\"Logmill\", charset=\"UTF-8\"");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub(crate) fn check(hosts: &Hosts, method: &Method, path: &str, headers: &HeaderMap) -> Result<()> {
    // Load balancers probe under any name, and learn nothing but whether the node works.
    if matches!(path, "/healthz" | "/readyz") {
        return Ok(());
    }
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text("host").unwrap_or_default();
    if !hosts.allow(host) {
        let message = format!(
            "this node does not answer to the host {:?}; if that name is yours, give it to --http-allowed-host",
            &host[..host.floor_char_boundary(255)]
        );
        return Err(Failure::new(StatusCode::FORBIDDEN, "foreign_host", message));
    }
    let site = text("sec-fetch-site");
    let is_link_to_console =
        method == Method::GET && path == "/" && text("sec-fetch-dest") == Some("document");
    let is_own_site = matches!(site, None | Some("same-origin" | "none")) || is_link_to_console;
    // A proxy may have replaced `Host`. Then the browser must vouch for the origin, and the name be known.
    let is_own_origin = text("origin").is_none_or(|origin| {
        origin.split_once("://").is_some_and(|(_, origin)| {
            origin.eq_ignore_ascii_case(host) || (site == Some("same-origin") && hosts.allow(origin))
        })
    });
    if is_own_site && is_own_origin {
        return Ok(());
    }
    let message = "requests from other sites are refused; call this node from a server, or open its console";
    Err(Failure::new(StatusCode::FORBIDDEN, "cross_site", message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_off_loopback_answers_to_any_address_and_to_its_own_names() {
        let hosts = Hosts::new([0, 0, 0, 0].into(), ["DB1.example:9190"].into_iter());
        for host in ["10.1.2.3:80", "[fd00::1]:9180", "db1.example", "Db1.Example.:1", "localhost"] {
            assert!(hosts.allow(host), "{host}");
        }
        for host in ["", "db2.example", "10.1.2.3.example", "db1.example@10.1.2.3", "db1.example/"] {
            assert!(!hosts.allow(host), "{host}");
        }
    }
}
