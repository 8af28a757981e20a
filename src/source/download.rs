//! Downloads into the store: retried, resumed and verified, from the first mirror that has the file.

use std::io::{self, Read, Write};
use std::sync::{Arc, OnceLock};

use reqwest::header::{CONTENT_RANGE, ETAG, HeaderValue, IF_RANGE, LAST_MODIFIED, RANGE};
use reqwest::{Client, Url};

use crate::error::{Context, Error, Kind, Result};
use crate::event::Task;
use crate::oci::{Blob, Digest, redirect};
use crate::recipe::Download;
use crate::rt::{self, Failure, http, proxy, tls};
use crate::store::Store;
use crate::text::{public_url, without_credentials};

/// The last part of a URL's path.
pub fn file_name(url: &str) -> String {
    let url = without_credentials(url);
    let path = url.split(['?', '#']).next().unwrap_or_default();
    let last = path.rsplit('/').next().unwrap_or_default();
    let name = percent_encoding::percent_decode_str(last).decode_utf8_lossy();
    match &*name {
        "" | "." | ".." => "download".to_owned(),
        _ => name.replace(['/', '\0'], "_"),
    }
}

/// Whether `Content-Range: bytes FIRST-LAST/TOTAL` resumes at `offset`, in a file of the same `total` size.
/// A `pinned` download may lack the header, because its digest is checked anyway.
fn resumes_at(
    range: Option<&HeaderValue>,
    offset: u64,
    total: &mut Option<u64>,
    pinned: bool,
) -> bool {
    let Some(range) = range.and_then(|range| range.to_str().ok()) else {
        return pinned;
    };
    let first = range
        .strip_prefix("bytes ")
        .and_then(|rest| rest.split('-').next()?.parse().ok());
    let size = range.rsplit('/').next().and_then(|size| size.parse().ok());
    *total = total.or(size);
    first == Some(offset) && (size.is_none() || size == *total) && (pinned || total.is_some())
}

/// Proxies by URL scheme, which override the usual variables.
pub type Proxies = Vec<(&'static str, String)>;

pub struct Downloader {
    pub store: Arc<Store>,
    pub offline: bool,
    proxies: Box<dyn Fn() -> Proxies + Send + Sync>,
    client: OnceLock<Result<Client>>,
}

impl Downloader {
    pub fn new(
        store: Arc<Store>,
        offline: bool,
        proxies: impl Fn() -> Proxies + Send + Sync + 'static,
    ) -> Self {
        Self {
            store,
            offline,
            proxies: Box::new(proxies),
            client: OnceLock::new(),
        }
    }

    pub fn require_network(&self, what: &str) -> Result<()> {
        if self.offline {
            return Err(Error::offline(what));
        }
        Ok(())
    }

    pub fn fetch_one(
        &self,
        download: &Download,
        sha256: Option<&Digest>,
        task: &Task,
    ) -> Result<Blob> {
        if let Some(blob) = sha256.and_then(|sha256| self.store.blobs.get(sha256)) {
            return Ok(blob);
        }
        task.transfer(
            format_args!("downloading {}", file_name(&download.url)),
            None,
        );
        let urls = [std::slice::from_ref(&download.url), &download.mirrors].concat();
        self.fetch(&urls, sha256, u64::MAX, task)
    }

    /// A server that sends more than `limit` bytes has the wrong file.
    pub fn fetch(
        &self,
        urls: &[String],
        sha256: Option<&Digest>,
        limit: u64,
        task: &Task,
    ) -> Result<Blob> {
        let name = file_name(urls.first().map_or("", String::as_str));
        let _only_one = sha256
            .map(|sha256| self.store.lock(sha256, || ()))
            .transpose()?;
        if let Some(blob) = sha256.and_then(|sha256| self.store.blobs.get(sha256)) {
            task.moved(blob.size);
            return Ok(blob);
        }
        if !urls.iter().all(|url| url.starts_with("file:")) {
            self.require_network(&name)?;
        }
        let mut all = Error::environment(format!("cannot download {name}"));
        let mut gone = true;
        for url in urls {
            let error = match rt::retry(|| self.attempt(url, sha256, limit, task)) {
                Ok(blob) => return Ok(blob),
                Err(error) if error.is_interrupt() => return Err(error),
                Err(error) => error,
            };
            gone &= error.kind == Kind::Missing;
            all.message += &format!("\n{}: {error}", public_url(url));
            if error.kind == Kind::Build || error.kind != Kind::Missing && all.help.is_none() {
                (all.kind, all.help) = (error.kind, error.help);
            }
        }
        Err(if gone { all.blame(Kind::Missing) } else { all })
    }

    fn attempt(
        &self,
        url: &str,
        sha256: Option<&Digest>,
        limit: u64,
        task: &Task,
    ) -> Result<Blob, Failure> {
        let url = Url::parse(url).map_err(Error::input)?;
        let mut first_failure = None;
        let write = |out: &mut dyn Write| {
            let mut out = task.meter(out);
            let copied = match url.to_file_path() {
                Ok(path) if url.scheme() == "file" => fs_err::File::open(path)
                    .and_then(|mut file| io::copy(&mut file, &mut out))
                    .map(drop)
                    .map_err(Failure::from),
                _ => self.copy(&url, sha256.is_some(), limit, &mut out),
            };
            copied.map_err(|failure| first_failure.insert(failure).error().clone())
        };
        let accept = |blob: &Blob| match sha256 {
            Some(expected) if *expected != blob.digest => Err(Error::build(format!(
                "its SHA-256 is {}, not {}",
                blob.digest.hex(),
                expected.hex()
            ))
            .help(
                "if the file has really changed, correct `sha256` or run `rocstack lock --update`",
            )),
            _ => Ok(()),
        };
        let stored = self.store.blobs.put_if(write, accept);
        stored.map_err(|error| first_failure.unwrap_or(Failure::Final(error)))
    }

    /// Copies the whole file, asking for the rest whenever a connection breaks after some progress.
    fn copy(
        &self,
        url: &Url,
        pinned: bool,
        limit: u64,
        out: &mut impl Write,
    ) -> Result<(), Failure> {
        let mut offset = 0;
        let mut version = None::<HeaderValue>;
        let mut total = None;
        let mut buffer = vec![0; 256 * 1024];
        loop {
            let mut request = self.client()?.get(url.clone());
            if offset > 0 {
                request = request.header(RANGE, format!("bytes={offset}-"));
                if let Some(version) = &version {
                    request = request.header(IF_RANGE, version);
                }
            }
            let response = redirect::send(request, rt::silence_limit()?)?;
            let status = response.status();
            let answered = Error::environment(format!("the server answered {status}"));
            let range = response.headers().get(CONTENT_RANGE);
            match status.as_u16() {
                200 if offset == 0 => {
                    total = response.content_length();
                    version = [ETAG, LAST_MODIFIED]
                        .iter()
                        .find_map(|name| response.headers().get(name).cloned())
                }
                206 if offset > 0 && resumes_at(range, offset, &mut total, pinned) => {}
                200 | 206 => {
                    return Err(Failure::Retryable(Error::environment(
                        "the download was cut short, and the server cannot resume it",
                    )));
                }
                416 => return Err(Failure::Retryable(answered)),
                _ => return Err(http::failure(&response, answered)),
            }
            let start = offset;
            let mut body = http::body(response)?;
            let cut = loop {
                match body.read(&mut buffer) {
                    // A server may cap the length of a range.
                    Ok(0) if total.is_some_and(|total| offset != total) => {
                        break Error::environment(format!("it ended after {offset} bytes"));
                    }
                    Ok(0) => return Ok(()),
                    Ok(n) if offset + n as u64 > limit => {
                        let message =
                            format!("it is larger than the {limit} bytes that the lock pins");
                        return Err(Error::build(message).into());
                    }
                    Ok(n) => offset += out.write_all(&buffer[..n]).map(|()| n as u64)?,
                    Err(error) => break Error::from(error),
                }
            };
            // With neither a digest nor a version, halves of two different files could be joined.
            if offset == start || !pinned && version.is_none() {
                return Err(cut)
                    .context("the download was cut short")
                    .map_err(Failure::Retryable);
            }
        }
    }

    fn client(&self) -> Result<&Client> {
        let build = || {
            let of_apt = (self.proxies)();
            http::client(tls::config(&[], None)?, move |url| {
                match of_apt.iter().find(|(scheme, _)| *scheme == url.scheme()) {
                    Some((_, address)) => (!proxy::is_exempt(url)).then(|| address.clone()),
                    // curl and git, which download for a Dockerfile, know one more variable.
                    None => proxy::for_url(url).or_else(|| proxy::named("all_proxy", url)),
                }
            })
        };
        self.client
            .get_or_init(build)
            .as_ref()
            .map_err(Clone::clone)
    }
}
