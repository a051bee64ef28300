//! Connecting to another node.

use std::{io, sync::Arc, time::Duration};

use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::transport::{Channel, Endpoint};

use super::{GREETING_TIMEOUT, Transport, certificates::host_of, tls::Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

impl Transport {
    /// A channel to the peer listener at this HOST:PORT. With TLS, each end checks the other's certificate.
    pub fn channel(&self, endpoint: Endpoint, address: &str) -> Channel {
        let Some(tls) = self.tls.clone() else {
            return endpoint.connect_timeout(CONNECT_TIMEOUT).connect_lazy();
        };
        let address: Arc<str> = address.into();
        endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (tls, address) = (tls.clone(), address.clone());
            async move { dial(&tls, &address).await.map(TokioIo::new) }
        }))
    }
}

async fn dial(tls: &Tls, address: &str) -> io::Result<TlsStream<TcpStream>> {
    let host = host_of(address).ok_or_else(|| io::Error::other("no certificate can name such a host"))?;
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    let handshake = TlsConnector::from(tls.as_peer.clone()).connect(host, stream);
    timeout(GREETING_TIMEOUT, handshake).await?.map_err(|error| {
        let problem = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidMessage(_)) => {
                "it does not speak TLS; give every node --tls-cert, --tls-key and --peer-ca".to_owned()
            }
            Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
                "its certificate is from an unknown authority; give every node the same --peer-ca".to_owned()
            }
            Some(other) => format!("its TLS handshake failed: {other}"),
            None => return error,
        };
        // Links retry in silence, as suits a node that is down. This will not pass by itself.
        tls.complaints.warn("dial", format_args!("cannot connect to the node at {address}: {problem}"));
        io::Error::other(problem)
    })
}
