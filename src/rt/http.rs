//! HTTP requests that cannot hang, and what an answer's status means for trying again.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::RETRY_AFTER;
use reqwest::redirect::Policy;
use reqwest::{Client, Proxy, RequestBuilder, Response, Url};

use super::stream::{self, Body};
use super::{Failure, lock};
use crate::error::{Error, Kind, Result};
use crate::text::duration;

/// A client that follows no redirect, for that is [`crate::oci::redirect`]'s job.
pub fn client(
    tls: rustls::ClientConfig,
    proxy: impl Fn(&Url) -> Option<String> + Send + Sync + 'static,
) -> Result<Client> {
    let _entered = super::runtime()?.enter();
    Client::builder()
        .user_agent(concat!("rocstack/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(15))
        .tls_backend_preconfigured(tls)
        .proxy(Proxy::custom(proxy))
        .redirect(Policy::none())
        .build()
        .map_err(|error| Error::caused_by(&error))
}

/// This machine's proxy variables, for a container that has the network.
pub fn proxy_env() -> BTreeMap<String, String> {
    let names = ["http_proxy", "https_proxy", "no_proxy"].map(String::from);
    let names = names
        .into_iter()
        .flat_map(|name| [name.to_uppercase(), name]);
    let with_value = |name: String| std::env::var(&name).ok().map(|value| (name, value));
    names.filter_map(with_value).collect()
}

pub fn silence(limit: Duration) -> Error {
    Error::new(
        Kind::Stalled,
        format!("there was no answer for {}", duration(limit)),
    )
    .help("if the server is only slow, raise ROCSTACK_SILENCE_LIMIT")
}

/// Makes one request, and gives up once nothing has been sent or answered for `limit`.
pub fn send(
    mut request: RequestBuilder,
    body: Option<Body>,
    limit: Duration,
) -> Result<Response, Failure> {
    let last_activity = Arc::new(Mutex::new(Instant::now()));
    if let Some(body) = body {
        let last_activity = last_activity.clone();
        request = request.body(reqwest::Body::wrap_stream(
            body.inspect(move |_| *lock(&last_activity) = Instant::now()),
        ));
    }
    let (client, request) = request.build_split();
    let request = request.map_err(|error| Error::caused_by(&error.without_url()))?;
    let (method, url) = (
        request.method().clone(),
        crate::text::public_url(request.url().as_str()),
    );
    let silent = async {
        while let Some(left) = limit.checked_sub({ *lock(&last_activity) }.elapsed()) {
            tokio::time::sleep(left.min(Duration::from_secs(3600))).await;
        }
    };
    let response = super::wait(async {
        tokio::select! {
            response = client.execute(request) => Some(response),
            () = silent => None,
        }
    })?;
    let status = response.iter().flatten().map(Response::status).next();
    tracing::debug!(?status, "{method} {url}");
    response.ok_or_else(|| silence(limit))?.map_err(|error| {
        let is_certificate = is_bad_certificate(&error);
        let error = Error::caused_by(&error.without_url());
        if is_certificate {
            Failure::Final(error.blame(Kind::Untrusted))
        } else {
            Failure::Retryable(error)
        }
    })
}

pub fn is_bad_certificate(error: &(dyn std::error::Error + 'static)) -> bool {
    if let Some(rustls::Error::InvalidCertificate(_)) = error.downcast_ref() {
        return true;
    }
    let cause = match error.downcast_ref::<io::Error>() {
        // `io::Error::source` skips the error that it wraps.
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    };
    cause.is_some_and(is_bad_certificate)
}

/// An answer's body. Reading fails if it goes silent.
pub fn body(response: Response) -> Result<impl Read + Send + use<>> {
    let bytes = response
        .bytes_stream()
        .map_err(|error| io::Error::other(error.without_url()));
    Ok(stream::Reader::new(stream::unless_stalled(
        bytes.boxed(),
        super::silence_limit()?,
    )))
}

/// At most `limit` bytes of an answer's body.
pub fn bytes(response: Response, limit: u64) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    body(response)?
        .take(limit)
        .read_to_end(&mut bytes)
        .map_err(|error| Failure::Retryable(error.into()))?;
    Ok(bytes)
}

/// `error`, as the kind of failure that the answer's status and its `Retry-After` make it.
pub fn failure(response: &Response, error: Error) -> Failure {
    let asked = response
        .headers()
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok());
    match (
        response.status().as_u16(),
        asked.and_then(|text| retry_after(text, jiff::Timestamp::now())),
    ) {
        (429 | 503, Some(wait)) => {
            Failure::Later(error, wait.as_secs().try_into().unwrap_or(u32::MAX))
        }
        (501, _) => Failure::Final(error),
        (408 | 429 | 500.., _) => Failure::Retryable(error),
        (404 | 410, _) => Failure::Final(error.blame(Kind::Missing)),
        _ => Failure::Final(error),
    }
}

/// From seconds, or from a date.
fn retry_after(text: &str, now: jiff::Timestamp) -> Option<Duration> {
    if let Ok(seconds) = text.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(text)
        .ok()?;
    Some(date.duration_since(now).try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_given_in_seconds_or_by_a_date() {
        let wait = |text| {
            retry_after(text, "2024-01-01T00:00:00Z".parse().unwrap()).map(|wait| wait.as_secs())
        };
        assert_eq!(wait("10"), Some(10));
        assert_eq!(wait("Mon, 01 Jan 2024 00:01:00 GMT"), Some(60));
        assert_eq!(wait("Sun, 31 Dec 2023 00:01:00 GMT"), Some(0));
        assert_eq!(wait("soon"), None);
    }
}
