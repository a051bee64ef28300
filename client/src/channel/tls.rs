//! Whom the client trusts, and its TLS handshake.

use std::{fmt, io, path::Path, sync::Arc, time::Duration};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::{Error, Result};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The settings for TLS connections.
#[derive(Clone)]
pub struct Tls(pub(crate) Arc<ClientConfig>);

/// Why a handshake failed, where trying again would not help.
#[derive(Debug)]
pub(crate) struct TlsProblem(String);

impl Tls {
    /// Trusts the authorities in this PEM file, or else those of the system. `alpn` names the protocols to offer.
    pub fn trusting(ca_file: Option<&Path>, alpn: &[&str]) -> Result<Self> {
        let listed = ca_file.map(read_certificates).transpose()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            listed.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
        );
        #[allow(
            deprecated,
            reason = "ring lacks only post-quantum key exchange, and needs no other build tools"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let by_authorities = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone());
        let by_authorities = by_authorities.build().map_err(|_| match ca_file {
            Some(path) => no_certificate(path),
            None => Error::usage("this system lists no certificate authorities; name a file with --tls-ca"),
        })?;
        let verifier = Verifier { by_authorities, listed: listed.unwrap_or_default() };
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::usage(format!("cannot set up TLS: {error}")))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
        Ok(Self(Arc::new(config)))
    }

    /// Shakes hands with the server at this HOST:PORT. An error of the kind `InvalidData` will not pass by itself.
    pub async fn secure(
        &self,
        address: &str,
        stream: TcpStream,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        let lasting = |problem: String| io::Error::new(io::ErrorKind::InvalidData, TlsProblem(problem));
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(|_| {
            lasting(format!("no certificate can name {host:?}; use another name or the IP address"))
        })?;
        let handshake =
            timeout(HANDSHAKE_TIMEOUT, TlsConnector::from(self.0.clone()).connect(name, stream)).await;
        let handshake = handshake
            .map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "the TLS handshake got no answer"))?;
        handshake.map_err(|error| match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(cause) => lasting(explain(cause)),
            None => error,
        })
    }
}

fn explain(error: &rustls::Error) -> String {
    use rustls::Error::{InvalidCertificate, InvalidMessage};
    match error {
        InvalidMessage(_) => "it does not speak TLS; connect without TLS, or check the port".to_owned(),
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "its certificate is from an unknown authority; name that authority's certificate with --tls-ca"
                .to_owned()
        }
        InvalidCertificate(error @ CertificateError::NotValidForNameContext { .. }) => {
            format!("{error}; connect by such a name, and have the node advertise it")
        }
        InvalidCertificate(error) => format!("its certificate is not valid: {error}"),
        other => format!("the TLS handshake failed: {other}"),
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = std::fs::read(path)
        .map_err(|error| Error::usage(format!("cannot read {}: {error}", path.display())))?;
    CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>().map_err(|_| no_certificate(path))
}

fn no_certificate(path: &Path) -> Error {
    Error::usage(format!(
        "{} holds no certificate, or a damaged one; give a file in PEM format",
        path.display()
    ))
}

impl fmt::Display for TlsProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for TlsProblem {}

/// The usual checks, but for a self-signed certificate that is listed itself.
#[derive(Debug)]
struct Verifier {
    by_authorities: Arc<WebPkiServerVerifier>,
    listed: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.by_authorities.verify_server_cert(shown, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks its certificates as authorities, which are refused as servers with this
            // error. The dates have been checked by then.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.listed.iter().any(|listed| listed == shown) =>
            {
                verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_authorities.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_authorities.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_authorities.supported_verify_schemes()
    }
}
