//! Single requests to one repository, each with the right token and a limit on silence.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use itertools::Itertools;
use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH, HeaderName};
use reqwest::{Client, Method, Response, Url};

use super::auth::Authenticator;
use super::certificates::tls_for;
use super::{Purpose, Reference, RegistryAccess};
use crate::error::{Error, Kind, Result};
use crate::oci::{Digest, redirect};
use crate::rt::stream::Body;
use crate::rt::{self, Failure, http, proxy};
use crate::text::printable;

/// How long a registry may take over a request that moves no layer.
pub fn answer_limit() -> Result<Duration> {
    Ok(rt::silence_limit()? / 8)
}

pub struct Call {
    method: Method,
    /// Relative to the repository, or a whole URL.
    path: String,
    headers: Vec<(HeaderName, String)>,
    bytes: Option<Bytes>,
    stream: Option<Body>,
    /// The repository that a cross-repository mount reads from.
    source: Option<String>,
}

impl Call {
    pub fn new(method: Method, path: impl Display) -> Self {
        Self {
            method,
            path: path.to_string(),
            headers: Vec::new(),
            bytes: None,
            stream: None,
            source: None,
        }
    }

    pub fn header(mut self, name: HeaderName, value: impl Display) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn bytes(self, bytes: &[u8]) -> Self {
        Self {
            bytes: Some(Bytes::copy_from_slice(bytes)),
            ..self.header(CONTENT_LENGTH, bytes.len())
        }
    }

    pub fn stream(self, body: Body, length: u64) -> Self {
        Self {
            stream: Some(body),
            ..self.header(CONTENT_LENGTH, length)
        }
    }

    pub fn reading_from(self, repository: &str) -> Self {
        Self {
            source: Some(repository.to_owned()),
            ..self
        }
    }
}

pub struct Connection {
    client: Client,
    /// The repository's base URL, which ends in `/v2/NAME/`.
    url: Url,
    scope: String,
    auth: Authenticator,
    has_refused_new_token: AtomicBool,
}

impl Connection {
    /// Finds out whether the registry has TLS, and which sign-in it asks for.
    pub fn open(reference: &Reference, access: &RegistryAccess, purpose: Purpose) -> Result<Self> {
        let registry = reference.resolve_registry();
        let client = http::client(tls_for(registry, access)?, proxy::for_url)?;
        let (scheme, response) = rt::retry(|| ping(&client, registry, access))?;
        let auth = Authenticator::new(&client, reference, scheme == "https");
        let name = reference.repository();
        let actions = match purpose {
            Purpose::Pull => "pull",
            Purpose::Push => "pull,push",
        };
        let url = Url::parse(&format!("{scheme}://{registry}/v2/{name}/")).map_err(Error::input)?;
        if response.url().origin() == url.origin() {
            auth.note_challenge(&response);
        }
        Ok(Self {
            client,
            url,
            scope: format!("repository:{name}:{actions}"),
            auth,
            has_refused_new_token: AtomicBool::new(false),
        })
    }

    /// Makes one attempt. Any status but a success is a failure.
    pub fn send(&self, call: Call) -> Result<Response, Failure> {
        let response = self.exchange(call)?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(failure_of(response))
        }
    }

    /// Like [`Self::send`], but returns the response for any status other than 401 and 403.
    pub fn exchange(&self, call: Call) -> Result<Response, Failure> {
        let url = self
            .url
            .join(&call.path)
            .map_err(|why| Error::environment(format!("the registry gave a bad URL: {why}")))?;
        let mut scopes = vec![self.scope.clone()];
        scopes.extend(call.source.map(|name| format!("repository:{name}:pull")));
        let grant = self.auth.authorize(&scopes)?;
        // An upload may be sent on to a storage service, which must not see the login.
        let header = grant.header.filter(|_| url.origin() == self.url.origin());
        // A pull-through cache may fetch a whole blob before it answers for it.
        let is_for_blob = call.path.starts_with("blobs/sha256:") && call.method == Method::GET;
        let limit = if is_for_blob {
            rt::silence_limit()
        } else {
            answer_limit()
        }?;
        let mut request = self.client.request(call.method, url);
        for (name, value) in call.headers {
            request = request.header(name, value);
        }
        if let Some(header) = header {
            request = request.header(AUTHORIZATION, header);
        }
        if let Some(bytes) = call.bytes {
            request = request.body(bytes);
        }
        let response = match call.stream {
            // A stream cannot be sent twice, so its redirect is the caller's failure.
            Some(stream) => http::send(request, Some(stream), rt::silence_limit()?)?,
            None => redirect::send(request, limit)?,
        };
        if !matches!(response.status().as_u16(), 401 | 403) {
            self.has_refused_new_token.store(false, Relaxed);
            return Ok(response);
        }
        // Ignore another server's challenge, which could misdirect the password. A retry can renew an expired link.
        if response.url().origin() != self.url.origin() {
            let error = Error::environment(format!(
                "the registry sent the request on to {}, which answered {}",
                response.url().origin().ascii_serialization(),
                response.status()
            ));
            if self.has_refused_new_token.swap(true, Relaxed) {
                return Err(Failure::Final(error));
            }
            return Err(Failure::Retryable(error));
        }
        self.auth.note_challenge(&response);
        let error = self.auth.refusal(&failure_of(response).error().message);
        // Even a new token may expire while a gateway holds the request, so only a second refusal in a row is final.
        if grant.is_new && self.has_refused_new_token.swap(true, Relaxed) {
            return Err(Failure::Final(error));
        }
        Err(Failure::Retryable(error))
    }
}

/// Asks for `/v2/`. Returns the scheme that the registry speaks, and its answer.
fn ping(
    client: &Client,
    registry: &str,
    access: &RegistryAccess,
) -> Result<(&'static str, Response), Failure> {
    let get = |scheme: &str| {
        let request = client.get(format!("{scheme}://{registry}/v2/"));
        redirect::send(request, answer_limit()?)
    };
    let (scheme, response) = if access.plain_http.iter().any(|plain| plain == registry) {
        ("http", get("http")?)
    } else {
        match get("https") {
            Ok(response) => ("https", response),
            // As for Docker, a registry on loopback may speak either. A bad certificate stays an error.
            Err(Failure::Retryable(error))
                if error.kind != Kind::Stalled && is_loopback(registry) =>
            {
                ("http", get("http")?)
            }
            Err(failure) => return Err(failure.map(|error| with_tls_help(error, registry))),
        }
    };
    if response.status().is_server_error() || response.status() == 429 {
        return Err(failure_of(response));
    }
    Ok((scheme, response))
}

/// Refuses an answer by which the registry has stored other bytes than those it was sent.
pub fn require_digest(response: &Response, sent: &Digest) -> Result<()> {
    let stored = response.headers().get("docker-content-digest");
    match stored.and_then(|digest| digest.to_str().ok()?.parse::<Digest>().ok()) {
        Some(stored) if stored != *sent => Err(Error::environment(format!(
            "the registry has stored {stored}, and was sent {sent}"
        ))
        .help("the registry, or a gateway in front of it, changes what it is given")),
        _ => Ok(()),
    }
}

/// The failure for an error status, with the reasons that the registry gives.
pub fn failure_of(response: Response) -> Failure {
    #[derive(serde::Deserialize)]
    struct Errors {
        errors: Vec<serde_json::Value>,
    }
    let error = Error::environment(format!("it answered {}", response.status()));
    let failure = http::failure(&response, error);
    let body = http::bytes(response, 1 << 16).unwrap_or_default();
    let Ok(Errors { errors }) = serde_json::from_slice(&body) else {
        return failure;
    };
    let reasons = errors
        .iter()
        .take(3)
        .filter_map(|error| error["message"].as_str().or(error["code"].as_str()))
        .join("; ");
    failure.map(|error| Error {
        message: format!("{error}: {}", printable(&reasons)),
        ..error
    })
}

fn with_tls_help(error: Error, registry: &str) -> Error {
    match error.kind {
        Kind::Untrusted => {
            error.help("name the registry's certificate authority with --registry-ca FILE")
        }
        Kind::Environment => error.help(format!(
            "if it speaks plain HTTP, add --plain-http {registry}"
        )),
        _ => error,
    }
}

fn is_loopback(registry: &str) -> bool {
    Url::parse(&format!("http://{registry}")).is_ok_and(|url| proxy::is_loopback(&url))
}
