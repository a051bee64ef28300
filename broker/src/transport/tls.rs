//! A node's TLS settings for each role. They are made once, and look up the current certificates at every handshake.
//!
//! Sessions are never resumed, since that would skip the check against reloaded authorities.

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::RwLock;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
    client::{
        ResolvesClientCert, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ClientHello, NoServerSessionStorage, ResolvesServerCert,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
};
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

use super::{
    Complaints, Port, TlsFiles,
    certificates::{Certificates, Contents, host_of},
};
use crate::error::blocking;

const RELOAD_EVERY: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 3600);
const EXPIRY_NOTICE: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) struct Tls {
    files: TlsFiles,
    /// The advertised hosts that the first certificate named. A later one has to as well.
    hosts: Vec<ServerName<'static>>,
    current: Arc<Current>,
    for_clients: ServerConfig,
    for_peers: ServerConfig,
    pub as_client: Arc<ClientConfig>,
    pub as_peer: Arc<ClientConfig>,
    pub complaints: Complaints,
}

impl Tls {
    pub fn load(
        files: &TlsFiles,
        [address, peer_address]: [&str; 2],
        has_peers: bool,
    ) -> Result<Self, String> {
        #[allow(
            deprecated,
            reason = "ring lacks only post-quantum key exchange, and needs no other build tools"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let certificates = Certificates::parse(files, Contents::read(files)?, &provider)?;
        let named = |address: &str| host_of(address).filter(|host| certificates.names(host));
        let hosts = [address, peer_address].into_iter().filter_map(named).collect();
        let checked_by_peers = (has_peers && certificates.has_authorities).then_some(peer_address);
        for unnamed in
            [address].into_iter().chain(checked_by_peers).filter(|address| named(address).is_none())
        {
            tracing::warn!(
                "{} (--tls-cert) does not name the host of {unnamed}, so whoever connects to that address will refuse \
                 it; add the host to its subjectAltName, or advertise a name that it has",
                files.certificate.display()
            );
        }

        let current = Arc::new(Current { certificates: RwLock::new(Arc::new(certificates)), provider });
        let failed = |error: Error| format!("cannot set up TLS: {error}");
        let server = ServerConfig::builder_with_provider(current.provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(failed)?;
        let client = ClientConfig::builder_with_provider(current.provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(failed)?
            .dangerous()
            .with_custom_certificate_verifier(current.clone());
        let for_http2 = |mut config: ClientConfig| {
            (config.alpn_protocols, config.resumption) = (vec![b"h2".to_vec()], Resumption::disabled());
            Arc::new(config)
        };
        Ok(Self {
            files: files.clone(),
            hosts,
            for_clients: server.clone().with_no_client_auth().with_cert_resolver(current.clone()),
            for_peers: server.with_client_cert_verifier(current.clone()).with_cert_resolver(current.clone()),
            as_client: for_http2(client.clone().with_no_client_auth()),
            as_peer: for_http2(client.with_client_cert_resolver(current.clone())),
            current,
            complaints: Complaints::default(),
        })
    }

    pub fn acceptor(&self, port: Port) -> TlsAcceptor {
        let mut config = if port == Port::Peers { &self.for_peers } else { &self.for_clients }.clone();
        config.alpn_protocols = match port {
            Port::Clients | Port::Peers => vec![b"h2".to_vec()],
            Port::Http => vec![b"http/1.1".to_vec()],
            Port::Kafka => Vec::new(),
        };
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Arc::new(config).into()
    }

    /// Compares contents and not times, which also notices a swapped link, as in a mounted secret.
    pub async fn follow_files(self: Arc<Self>) {
        let (mut rejected, mut times_seen) = (None, 0u64);
        let mut next_notice = Instant::now();
        loop {
            if Instant::now() >= next_notice {
                next_notice += DAY;
                self.warn_of_expiry();
            }
            tokio::time::sleep(RELOAD_EVERY).await;
            let tls = self.clone();
            let Ok(Err((contents, problem))) = blocking(move || tls.reload()).await else {
                times_seen = 0;
                continue;
            };
            times_seen = if rejected == contents { times_seen + 1 } else { 1 };
            rejected = contents;
            // Not at first sight: the files are replaced one by one, and disagree in between.
            if times_seen % 3600 == 2 {
                tracing::warn!("keeping the TLS certificates that are in use: {problem}");
            }
        }
    }

    /// Its error has the rejected files, if they could be read.
    fn reload(&self) -> Result<(), (Option<ContentsDigest>, String)> {
        let contents = Contents::read(&self.files).map_err(|problem| (None, problem))?;
        if contents == self.current.get().source {
            return Ok(());
        }
        let digest = Some(digest(&contents));
        let path = self.files.certificate.display();
        let new = Certificates::parse(&self.files, contents, &self.current.provider)
            .map_err(|problem| (digest, problem))?;
        if let Some(host) = self.hosts.iter().find(|host| !new.names(host)) {
            let host = host.to_str();
            return Err((
                digest,
                format!("{path} (--tls-cert) no longer names {host}, which this node advertises"),
            ));
        }
        *self.current.certificates.write() = Arc::new(new);
        tracing::info!("reloaded the TLS certificates; new connections get the one in {path}");
        Ok(())
    }

    fn warn_of_expiry(&self) {
        if let Some(left) = self.current.get().expires_within(EXPIRY_NOTICE) {
            let (path, hours) = (self.files.certificate.display(), left.as_secs() / 3600);
            tracing::warn!("{path} (--tls-cert) has {hours} hours left; replace it, which needs no restart");
        }
    }
}

type ContentsDigest = u64;

fn digest(contents: &Contents) -> ContentsDigest {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(contents)
}

/// Answers rustls from whichever certificates are loaded.
struct Current {
    certificates: RwLock<Arc<Certificates>>,
    provider: Arc<CryptoProvider>,
}

impl Current {
    fn get(&self) -> Arc<Certificates> {
        self.certificates.read().clone()
    }

    /// Takes a known certificate as it stands, and leaves any other to the authorities.
    fn verify<T>(
        &self,
        shown: &CertificateDer<'_>,
        by_authorities: impl FnOnce(&Certificates) -> Result<T, Error>,
    ) -> Result<(), Error> {
        match self.get() {
            current if current.known.iter().any(|known| known == shown) => Ok(()),
            current if current.has_authorities => by_authorities(&current).map(drop),
            _ => Err(CertificateError::UnknownIssuer.into()),
        }
    }
}

impl fmt::Debug for Current {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the node's certificates")
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.get().own.clone())
    }
}

impl ResolvesClientCert for Current {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.get().own.clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// The proof that the other end has its certificate's key, which is the same in both roles.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            shown: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(
                message,
                shown,
                signature,
                &self.provider.signature_verification_algorithms,
            )
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            shown: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(
                message,
                shown,
                signature,
                &self.provider.signature_verification_algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.provider.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Current {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(shown, |current| {
            current.servers.verify_server_cert(shown, intermediates, host, ocsp, now)
        })?;
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for Current {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(shown, |current| current.clients.verify_client_cert(shown, intermediates, now))?;
        Ok(ClientCertVerified::assertion())
    }

    signature_checks!();
}
