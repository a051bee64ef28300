//! Reading a node's PEM files, and checking that they would work before they are used.

use std::{fs::File, io::Read, path::Path, sync::Arc, time::Duration};

use rustls::{
    CertificateError, Error, RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier, verify_server_name},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::CertifiedKey,
};

use super::TlsFiles;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// What the files hold at one moment. It has the key, so it has no `Debug`.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Contents {
    certificate: Vec<u8>,
    key: Vec<u8>,
    authorities: Option<Vec<u8>>,
}

impl Contents {
    pub fn read(files: &TlsFiles) -> Result<Self, String> {
        let read = |path: &Path, flag: &str| {
            let mut bytes = Vec::new();
            let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
            read.map(|_| bytes).map_err(|error| format!("cannot read {} ({flag}): {error}", path.display()))
        };
        Ok(Self {
            certificate: read(&files.certificate, "--tls-cert")?,
            key: read(&files.key, "--tls-key")?,
            authorities: files.authorities.as_deref().map(|path| read(path, "--peer-ca")).transpose()?,
        })
    }
}

/// This node's certificate, and whom it takes for other nodes.
pub(super) struct Certificates {
    pub source: Contents,
    pub own: Arc<CertifiedKey>,
    /// This node's certificate and those of the authorities. Whoever has the key of one is trusted as it stands, which
    /// is how self-signed ones work.
    pub known: Vec<CertificateDer<'static>>,
    /// With no authorities, these know only the node's own certificate, and serve only to tell its dates.
    pub servers: Arc<WebPkiServerVerifier>,
    pub clients: Arc<dyn ClientCertVerifier>,
    pub has_authorities: bool,
}

impl Certificates {
    /// No message quotes a file, since any of them may hold the key.
    pub fn parse(files: &TlsFiles, source: Contents, provider: &Arc<CryptoProvider>) -> Result<Self, String> {
        let certificate = format!("{} (--tls-cert)", files.certificate.display());
        let key = format!("{} (--tls-key)", files.key.display());
        let chain = certificates_in(&source.certificate, &certificate)?;
        let private_key = PrivateKeyDer::from_pem_slice(&source.key)
            .map_err(|_| format!("{key} holds no private key; give an unencrypted one in PEM format"))?;
        let mut known = vec![chain[0].clone()];
        let own = CertifiedKey::from_der(chain, private_key, provider).map_err(|error| match error {
            Error::InconsistentKeys(_) => {
                format!("{key} is not the key of the first certificate in {certificate}")
            }
            Error::InvalidCertificate(error) => {
                format!("{certificate} is not a usable X.509 v3 certificate: {error}")
            }
            _ => format!("{key} is of an unsupported kind; use ECDSA, Ed25519, or RSA of 2,048 bits or more"),
        })?;

        let mut authorities = certificate.clone();
        if let Some((path, pem)) = files.authorities.as_ref().zip(source.authorities.as_ref()) {
            authorities = format!("{} (--peer-ca)", path.display());
            known.extend(certificates_in(pem, &authorities)?);
        }
        let has_authorities = known.len() > 1;
        let unusable =
            |error: &dyn std::fmt::Display| format!("{authorities} has an unusable certificate: {error}");
        let mut roots = RootCertStore::empty();
        for root in &known[usize::from(has_authorities)..] {
            roots.add(root.clone()).map_err(|error| unusable(&error))?;
        }
        let roots = Arc::new(roots);
        let servers = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone()).build();
        let clients = WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build();
        let parsed = Self {
            source,
            own: Arc::new(own),
            known,
            servers: servers.map_err(|error| unusable(&error))?,
            clients: clients.map_err(|error| unusable(&error))?,
            has_authorities,
        };
        parsed.check().map_err(|error| match error {
            Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => format!(
                "{certificate} is not signed by an authority in {authorities}, so other nodes would refuse it; add its \
                 authority there, and any intermediate certificates after it"
            ),
            Error::InvalidCertificate(error @ CertificateError::InvalidPurposeContext { .. }) => {
                format!("{certificate}: {error}; a node's certificate needs both serverAuth and clientAuth")
            }
            error => format!("{certificate}: {error}; issue a new one"),
        })?;
        Ok(parsed)
    }

    /// Whether a node with the same authorities would take this one, by whatever name.
    fn check(&self) -> Result<(), Error> {
        use CertificateError::*;
        let (own, rest) = (&self.known[0], &self.own.cert[1..]);
        let needs_signature = self.has_authorities && !self.known[1..].contains(own);
        let as_server = self.servers.verify_server_cert(own, rest, &any_name(), &[], UnixTime::now()).err();
        let as_client = self.clients.verify_client_cert(own, rest, UnixTime::now()).err();
        let matters = |error: &Error| match error {
            Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => false,
            Error::InvalidCertificate(ExpiredContext { .. } | NotValidYetContext { .. }) => true,
            _ => needs_signature,
        };
        as_server.into_iter().chain(as_client).find(matters).map_or(Ok(()), Err)
    }

    /// How long the certificate has left, if that is less than `horizon`.
    pub fn expires_within(&self, horizon: Duration) -> Option<Duration> {
        let now = UnixTime::now().as_secs();
        let then = UnixTime::since_unix_epoch(Duration::from_secs(now) + horizon);
        match self.servers.verify_server_cert(&self.known[0], &self.own.cert[1..], &any_name(), &[], then) {
            Err(Error::InvalidCertificate(CertificateError::ExpiredContext { not_after, .. })) => {
                Some(Duration::from_secs(not_after.as_secs().saturating_sub(now)))
            }
            _ => None,
        }
    }

    pub fn names(&self, host: &ServerName<'_>) -> bool {
        ParsedCertificate::try_from(&self.known[0]).and_then(|own| verify_server_name(&own, host)).is_ok()
    }
}

/// At least one.
fn certificates_in(pem: &[u8], file: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    (found.ok().filter(|found| !found.is_empty()))
        .ok_or_else(|| format!("{file} holds no certificate, or a damaged one; give a file in PEM format"))
}

fn any_name() -> ServerName<'static> {
    std::net::Ipv4Addr::LOCALHOST.into()
}

/// What a certificate must name to be good for this HOST:PORT.
pub(super) fn host_of(address: &str) -> Option<ServerName<'static>> {
    let host = address.rsplit_once(':')?.0.trim_start_matches('[').trim_end_matches(']');
    ServerName::try_from(host.to_owned()).ok()
}
