//! Who is asking: a script by its `Authorization` header, or a browser by its cookie.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, header, request::Parts},
};
use logmill_broker::Broker;
use logmill_client::Client;
use logmill_proto::v1::ErrorCode;
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    failure::{Failure, Result},
    listener::Shared,
};

/// How many requests a node works on at once. Probes, files and streams under way are not counted.
pub(crate) const MAX_REQUESTS: usize = 512;
const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);

/// A request's user, who has logged in if the cluster asks for that.
pub(crate) struct Caller {
    pub broker: Broker,
    pub shared: Arc<Shared>,
    _seat: OwnedSemaphorePermit,
}

impl Caller {
    /// A client of the cluster, with this caller's rights.
    pub async fn client(&self) -> Result<Client> {
        Ok(self.shared.clients.of(&self.broker).await?)
    }
}

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, shared: &Arc<Shared>) -> Result<Self> {
        let broker = identify(&shared.broker, &request.headers).await?;
        // Only after the login, so that strangers cannot take the seats.
        let seat = shared.requests.clone().try_acquire_owned().map_err(|_| {
            let message =
                format!("this node is working on {MAX_REQUESTS} HTTP requests; retry after a pause");
            Failure::of(ErrorCode::Overloaded, message)
        })?;
        Ok(Self { broker, shared: shared.clone(), _seat: seat })
    }
}

/// Whether the console's own script sent a request.
pub(crate) fn is_from_console(headers: &HeaderMap) -> bool {
    headers.get("x-requested-with").is_some_and(|sender| sender == "console")
}

async fn identify(anonymous: &Broker, headers: &HeaderMap) -> Result<Broker> {
    // A browser adds any password that its own dialog was given, for `/metrics` or for a proxy. That would
    // outlast logging out, and outrank the user whom the console shows.
    let authorization = headers.get(header::AUTHORIZATION).filter(|_| !is_from_console(headers));
    let authorization = authorization.map(|value| value.as_bytes());
    if authorization.is_some() || !anonymous.login_required().await? {
        return Ok(anonymous.log_in_with_header(authorization).await?);
    }
    let token = cookie(headers, &cookie_name(anonymous));
    let advice =
        "this cluster needs a login; send a user and password by Basic authentication, as curl -u does";
    let token = token.ok_or_else(|| Failure::of(ErrorCode::Unauthenticated, advice))?;
    Ok(anonymous.log_in_with_token(&token).await?)
}

pub(crate) fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    // Other programs on the same host set cookies too, which need not be text.
    (headers.get_all(header::COOKIE).iter())
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'))
        .find_map(|cookie| cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        .map(|value| String::from_utf8_lossy(value).into_owned())
}

/// Browsers do not tell ports apart, so two clusters on one host would overwrite each other's cookie.
fn cookie_name(broker: &Broker) -> String {
    format!("logmill-{}", broker.cluster_id())
}

/// The `Set-Cookie` value that keeps this handle's login, or removes the cookie if the handle has none.
pub(crate) fn session_cookie(broker: &Broker) -> String {
    let token = broker.session_token(SESSION_LIFETIME);
    let seconds = if token.is_some() { SESSION_LIFETIME.as_secs() } else { 0 };
    let (name, token) = (cookie_name(broker), token.unwrap_or_default());
    let secure = if broker.uses_tls() { "; Secure" } else { "" };
    format!("{name}={token}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}")
}
