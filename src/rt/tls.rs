//! Which certificates are trusted, by the rules of Go's programs.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::error::{Context, Error, Result};

pub type Certificate = CertificateDer<'static>;
/// A client's chain of certificates, and its key.
pub type Identity = (Vec<Certificate>, PrivateKeyDer<'static>);

/// The authorities of `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else those in this distribution's usual places.
pub fn of_this_machine() -> &'static [Certificate] {
    static ALL: LazyLock<Vec<Certificate>> =
        LazyLock::new(|| rustls_native_certs::load_native_certs().certs);
    &ALL
}

/// This machine's authorities in PEM. A minimal base has none, and no base has that of a company's proxy.
pub fn certificate_authorities() -> Option<Vec<u8>> {
    let block = |certificate: &Certificate| pem::Pem::new("CERTIFICATE", certificate.to_vec());
    let blocks = Vec::from_iter(of_this_machine().iter().map(block));
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    (!blocks.is_empty()).then(|| pem::encode_many_config(&blocks, config).into_bytes())
}

pub fn read_certificates(path: &Path) -> Result<Vec<Certificate>> {
    let pem = fs_err::read(path).bad_input()?;
    let all: Result<Vec<_>, _> = Certificate::pem_slice_iter(&pem).collect();
    all.map_err(Error::input).context(path.display())
}

pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(&fs_err::read(path).bad_input()?);
    key.map_err(Error::input).context(path.display())
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, and the other provider would slow every build"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Settings that trust `extra` besides this machine's authorities.
pub fn config(extra: &[Certificate], identity: Option<Identity>) -> Result<ClientConfig> {
    let verifier = verifier([of_this_machine(), extra].concat());
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder
        .map_err(Error::environment)?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    match identity {
        None => Ok(builder.with_no_client_auth()),
        Some((chain, key)) => {
            let config = builder.with_client_auth_cert(chain, key);
            config
                .map_err(Error::input)
                .context("the client's certificate")
        }
    }
}

pub fn verifier(trusted: Vec<Certificate>) -> Arc<dyn ServerCertVerifier> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
        .build()
        .ok();
    Arc::new(Verifier { trusted, usual })
}

/// Also takes a server's own certificate if that very one is trusted. `openssl req -x509` marks it as an authority,
/// which rustls refuses for a server.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<Certificate>,
    /// `None` on a machine that trusts nobody, which can still use plain HTTP.
    usual: Option<Arc<WebPkiServerVerifier>>,
}

impl Verifier {
    fn usual(&self) -> Result<&WebPkiServerVerifier, rustls::Error> {
        Ok(self
            .usual
            .as_deref()
            .ok_or(CertificateError::UnknownIssuer)?)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{Other, UnknownIssuer};
        match self
            .usual()?
            .verify_server_cert(own, intermediates, name, ocsp, now)
        {
            // The dates are checked first, so a certificate that has expired has another error.
            Err(rustls::Error::InvalidCertificate(Other(_) | UnknownIssuer))
                if self.trusted.iter().any(|trusted| **trusted == **own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual()?.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual()?.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
