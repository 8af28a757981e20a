//! One repository of a registry, over the distribution API, with retries.

use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::TryStreamExt;
pub use oci_client::Reference;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as ClientError, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE, OciImageIndex,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, RegistryOperation};
use reqwest::header::HeaderValue;

use super::image::Manifest;
use super::{Blob, Digest};
use crate::error::{Context, Error, Result};
use crate::rt::{self, Failure, stream};

/// How this machine reaches registries.
#[derive(Clone, Debug, Default)]
pub struct RegistryAccess {
    /// Registries that speak plain HTTP, besides those on loopback.
    pub plain_http: Vec<String>,
    /// PEM files to trust besides the system's.
    pub authorities: Vec<PathBuf>,
}

pub fn parse(text: &str) -> Result<Reference> {
    let text = text.strip_prefix("docker://").unwrap_or(text);
    text.parse()
        .map_err(|why| Error::input(format!("`{text}` is not an image reference: {why}")))
}

/// Whether `text` starts with a registry's host, as no ordinary path does.
pub fn names_host(text: &str) -> bool {
    text.split_once('/').is_some_and(|(host, _)| {
        host == "localhost" || !host.starts_with('.') && host.contains(['.', ':'])
    })
}

/// What `docker login` or a credential helper holds for the reference's registry.
pub fn credential(reference: &Reference) -> Result<Option<DockerCredential>> {
    use CredentialRetrievalError::{
        ConfigNotFound, ConfigReadError, HelperFailure, NoCredentialConfigured,
    };
    // The default registry is the one with two names, and Docker files it under an old URL.
    let server = reference.resolve_registry();
    let server = if server == reference.registry() {
        server.to_owned()
    } else {
        format!("https://{server}/v1/")
    };
    match docker_credential::get_credential(&server) {
        Ok(credential) => Ok(Some(credential)),
        // A helper says "not found" by failing.
        Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured | HelperFailure { .. }) => {
            Ok(None)
        }
        Err(error) => Err(Error::caused_by(&error)).context(format_args!(
            "getting credentials for {}",
            reference.registry()
        )),
    }
}

#[derive(Clone)]
pub struct Repository {
    client: Client,
    auth: RegistryAuth,
    signed_in_at: Arc<Mutex<Instant>>,
    pub reference: Reference,
}

impl Repository {
    pub fn open(reference: &Reference, access: &RegistryAccess) -> Result<Self> {
        let registry = reference.resolve_registry();
        let auth = match credential(reference)? {
            Some(DockerCredential::UsernamePassword(user, password)) => {
                RegistryAuth::Basic(user, password)
            }
            // The registries that issue these take them as a password under this user name.
            Some(DockerCredential::IdentityToken(token)) => {
                RegistryAuth::Basic("00000000-0000-0000-0000-000000000000".into(), token)
            }
            None => RegistryAuth::Anonymous,
        };
        let docker_authority = PathBuf::from(format!("/etc/docker/certs.d/{registry}/ca.crt"));
        let authorities = access
            .authorities
            .iter()
            .chain(Some(&docker_authority).filter(|path| path.exists()));
        let certificate = |path| {
            Ok(Certificate {
                encoding: CertificateEncoding::Pem,
                data: fs_err::read(path).bad_input()?,
            })
        };
        let certificates = authorities.map(certificate).collect::<Result<Vec<_>>>()?;
        let connect = |protocol| {
            let config = ClientConfig {
                protocol,
                extra_root_certificates: certificates.clone(),
                // Chunked mode would make a request of every piece of the stream.
                use_monolithic_push: true,
                connect_timeout: Some(Duration::from_secs(15)),
                ..Default::default()
            };
            let client = rt::wait(async { Client::try_from(config) })?
                .map_err(|error| Error::caused_by(&error))?;
            Ok::<_, Error>(Self {
                client,
                auth: auth.clone(),
                signed_in_at: Arc::new(Instant::now().into()),
                reference: reference.clone(),
            })
        };
        if access.plain_http.iter().any(|plain| plain == registry) {
            return connect(ClientProtocol::Http)?.signed_in();
        }
        let secure = connect(ClientProtocol::Https)?;
        // As for Docker, a registry on loopback may speak either. A bad certificate stays an error.
        if is_loopback(registry)
            && let Err(error) = rt::wait(secure.sign_in())?
            && !is_bad_certificate(&error)
        {
            return connect(ClientProtocol::Http)?.signed_in();
        }
        secure.signed_in()
    }

    async fn sign_in(&self) -> Result<Option<String>, ClientError> {
        let signing_in = self
            .client
            .auth(&self.reference, &self.auth, RegistryOperation::Pull);
        tokio::time::timeout(Duration::from_secs(20), signing_in)
            .await
            .map_err(io::Error::from)?
    }

    /// Signs in again, unless the tokens are too new to have expired. Returns whether it did.
    fn renew_tokens(&self) -> bool {
        if rt::lock(&self.signed_in_at).elapsed() < Duration::from_secs(2) {
            return false;
        }
        for operation in [RegistryOperation::Pull, RegistryOperation::Push] {
            let signing_in = self.client.auth(&self.reference, &self.auth, operation);
            let _ =
                rt::wait(async { tokio::time::timeout(Duration::from_secs(20), signing_in).await });
        }
        *rt::lock(&self.signed_in_at) = Instant::now();
        true
    }

    fn signed_in(self) -> Result<Self> {
        rt::retry(|| self.call(self.sign_in()))
            .context(format_args!("reaching {}", self.reference.registry()))?;
        Ok(self)
    }

    /// The same repository under another tag.
    pub fn tagged(&self, tag: String) -> Self {
        let reference = Reference::with_tag(
            self.reference.registry().into(),
            self.reference.repository().into(),
            tag,
        );
        Self {
            reference,
            ..self.clone()
        }
    }

    pub fn pinned(&self, digest: &Digest) -> Self {
        Self {
            reference: self.reference.clone_with_digest(digest.to_string()),
            ..self.clone()
        }
    }

    pub fn manifest(&self) -> Result<Option<Vec<u8>>> {
        let accepted = [
            OCI_IMAGE_MEDIA_TYPE,
            IMAGE_MANIFEST_MEDIA_TYPE,
            OCI_IMAGE_INDEX_MEDIA_TYPE,
            IMAGE_MANIFEST_LIST_MEDIA_TYPE,
        ];
        let request = || async {
            let pulling = self
                .client
                .pull_manifest_raw(&self.reference, &self.auth, &accepted);
            match tokio::time::timeout(Duration::from_secs(60), pulling)
                .await
                .map_err(io::Error::from)?
            {
                Err(error) if is_not_found(&error) => Ok(None),
                other => other.map(|(bytes, _)| Some(bytes.to_vec())),
            }
        };
        rt::retry(|| self.call(request())).context(format_args!("reading {}", self.reference))
    }

    /// The image's manifest and its digest. Of a multi-platform image, this platform's.
    pub fn image_manifest(&self) -> Result<(Manifest, Digest)> {
        let fetch = |from: &Self| {
            from.manifest()?.ok_or_else(|| {
                Error::environment(format!("the registry has no {}", from.reference))
            })
        };
        let mut json = fetch(self)?;
        if let Ok(index) = serde_json::from_slice::<OciImageIndex>(&json) {
            let digest = oci_client::client::current_platform_resolver(&index.manifests);
            let digest = digest.ok_or_else(|| {
                Error::input(format!("{} has no image for this platform", self.reference))
            })?;
            json = fetch(&self.pinned(&digest.parse()?))?;
        }
        Ok((
            Manifest::from_json(&json).context(format_args!("reading {}", self.reference))?,
            Digest::of(&json),
        ))
    }

    pub fn put_manifest(&self, json: &[u8]) -> Result<()> {
        let kind = HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
        rt::retry(|| {
            self.call(
                self.client
                    .push_manifest_raw(&self.reference, json.to_vec(), kind.clone()),
            )
        })
        .map(drop)
        .context(format_args!("writing {}", self.reference))
    }

    pub fn has_blob(&self, digest: &Digest) -> Result<bool> {
        let digest = digest.to_string();
        rt::retry(|| self.call(self.client.blob_exists(&self.reference, &digest)))
            .context(format_args!("asking {}", self.reference))
    }

    /// Asks the registry to share a blob of another of its repositories. Not all will.
    pub fn mount_blob(&self, from: &Reference, digest: &Digest) -> bool {
        self.call(
            self.client
                .mount_blob(&self.reference, from, &digest.to_string()),
        )
        .is_ok()
    }

    /// Uploads a blob, calling `open` for each attempt.
    pub fn put_blob<R: Read>(
        &self,
        blob: &Blob,
        open: impl Fn() -> Result<R> + Sync,
    ) -> Result<()> {
        let digest = blob.digest.to_string();
        rt::retry(|| {
            let write = |out: &mut dyn Write| Ok(io::copy(&mut open()?, out).map(drop)?);
            let sent = stream::send(write, |body| {
                let body = body.map_err(ClientError::from);
                Ok(self.call(self.client.push_blob_stream(
                    &self.reference,
                    body,
                    &digest,
                    Some(blob.size),
                )))
            });
            sent?.map(drop)
        })
        .context(format_args!("uploading to {}", self.reference))
    }

    /// The last read fails if the digest is wrong.
    pub fn open_blob(&self, digest: &Digest) -> Result<impl Read + use<>> {
        let name = digest.to_string();
        let response =
            rt::retry(|| self.call(self.client.pull_blob_stream(&self.reference, name.as_str())))?;
        Ok(stream::Reader::new(stream::unless_stalled(response.stream)))
    }

    /// Downloads a blob, calling `read` for each attempt.
    pub fn blob<T>(
        &self,
        digest: &Digest,
        mut read: impl FnMut(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        rt::retry(|| read(&mut self.open_blob(digest)?).map_err(Failure::Passing)).context(
            format_args!("downloading blob {} of {}", digest.short(), self.reference),
        )
    }

    fn call<T>(&self, request: impl Future<Output = Result<T, ClientError>>) -> Result<T, Failure> {
        rt::wait(request)?.map_err(|error| {
            let said = Error::caused_by(&error);
            let registry = self.reference.registry();
            match status(&error) {
                Some(401 | 403) if self.renew_tokens() => Failure::Passing(said),
                Some(401 | 403) => Failure::Final(
                    Error::environment(format!("the registry refused access ({said})")).help(
                        format!("check the user name and password with `docker login {registry}`"),
                    ),
                ),
                Some(408 | 429 | 500..) => Failure::Passing(said),
                Some(_) => Failure::Final(said),
                None if is_bad_certificate(&error) => Failure::Final(
                    said.help("name the registry's certificate authority with --registry-ca FILE"),
                ),
                None => Failure::Passing(said.help(format!(
                    "if it speaks plain HTTP, add --plain-http {registry}"
                ))),
            }
        })
    }
}

/// The HTTP status behind an error, or one that means the same. `None` if there was no answer.
fn status(error: &ClientError) -> Option<u16> {
    match error {
        ClientError::AuthenticationFailure(_) | ClientError::UnauthorizedError { .. } => Some(401),
        ClientError::ServerError { code, .. } => Some(*code),
        ClientError::RequestError(error) => error.status().map(|status| status.as_u16()),
        ClientError::IoError(_) => None,
        ClientError::ImageManifestNotFoundError(_) => Some(404),
        ClientError::RegistryError { envelope, .. } => {
            Some(match envelope.errors.first().map(|error| &error.code) {
                Some(
                    OciErrorCode::ManifestUnknown
                    | OciErrorCode::NameUnknown
                    | OciErrorCode::NotFound,
                ) => 404,
                Some(OciErrorCode::Denied | OciErrorCode::Unauthorized) => 403,
                Some(OciErrorCode::Toomanyrequests) => 429,
                _ => 400,
            })
        }
        _ => Some(400),
    }
}

fn is_bad_certificate(error: &(dyn std::error::Error + 'static)) -> bool {
    if let Some(rustls::Error::InvalidCertificate(_)) = error.downcast_ref() {
        return true;
    }
    let cause: Option<&(dyn std::error::Error + 'static)> =
        match (error.downcast_ref::<io::Error>(), error.downcast_ref()) {
            // Neither of these gives what it wraps as its source.
            (Some(error), _) => error.get_ref().map(|inner| inner as _),
            (_, Some(ClientError::RequestError(inner))) => Some(inner),
            _ => error.source(),
        };
    cause.is_some_and(is_bad_certificate)
}

fn is_not_found(error: &ClientError) -> bool {
    status(error) == Some(404)
}

fn is_loopback(registry: &str) -> bool {
    let url = reqwest::Url::parse(&format!("http://{registry}")).ok();
    let host = url
        .as_ref()
        .and_then(|url| url.host_str())
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_loopback_may_go_without_tls() {
        for (registry, expected) in [
            ("localhost:5000", true),
            ("127.0.0.2", true),
            ("[::1]:5", true),
            ("localhost.example.org", false),
            ("127.0.0.1.example.org:5", false),
        ] {
            assert_eq!(super::is_loopback(registry), expected, "{registry}");
        }
    }
}
