//! Uploads a blob through whatever stands in the way: gateways that cut long requests or time out, and
//! registries that take no chunks.

use std::io::{self, Read, Write};

use reqwest::header::{CONTENT_RANGE, CONTENT_TYPE, LOCATION, RANGE};
use reqwest::{Method, Response, StatusCode, Url};

use super::connection::{Call, Connection, failure_of, require_digest};
use super::has_blob;
use crate::error::{Error, Kind, Result};
use crate::event::Task;
use crate::oci::{Blob, Digest};
use crate::rt::{self, Failure, RetryPolicy, stream};

/// A larger blob goes in chunks of this size, because many gateways allow only 100 MB.
const LARGEST_CHUNK: u64 = 64 << 20;
/// Registries that are backed by an object store accept no smaller chunk.
const SMALLEST_CHUNK: u64 = 5 << 20;

type BlobSource<'a> = Box<dyn Read + Send + 'a>;

/// An upload that the registry has begun.
struct UploadState {
    url: Url,
    /// How many bytes the registry has received.
    offset: u64,
}

/// The size of each request, as it is adapted to what gets through.
#[derive(Debug, PartialEq)]
struct Chunking {
    /// `None` sends the blob whole.
    size: Option<u64>,
    has_tried_whole: bool,
    has_tried_chunks: bool,
    /// The registry has accepted a second chunk. Some accept only the first.
    do_chunks_work: bool,
    has_begun_again: bool,
}

/// Why a request that carried bytes failed.
#[derive(Clone, Copy, PartialEq)]
enum Setback {
    /// The request was cut, timed out or was rejected as too large.
    TooLong,
    /// The registry will not go on with this upload: it has lost it, or cannot join its chunks.
    Refused,
    /// The request's size was not the cause.
    Other,
}

impl Chunking {
    fn new(blob_size: u64) -> Self {
        let size = (blob_size > LARGEST_CHUNK).then_some(LARGEST_CHUNK);
        Self {
            size,
            has_tried_whole: size.is_none(),
            has_tried_chunks: size.is_some(),
            do_chunks_work: false,
            has_begun_again: false,
        }
    }

    /// Chooses how to try next. Returns false if no other way may help.
    fn adapt(&mut self, setback: Setback, blob_size: u64) -> bool {
        let smaller = |size: u64| Some((size / 4).max(SMALLEST_CHUNK));
        self.size = match (self.size, setback) {
            (None, Setback::TooLong) if !self.has_tried_chunks && blob_size > SMALLEST_CHUNK => {
                smaller(blob_size)
            }
            (Some(size), Setback::TooLong) if size > SMALLEST_CHUNK => smaller(size),
            (Some(_), Setback::TooLong | Setback::Refused)
                if !self.has_tried_whole && !self.do_chunks_work =>
            {
                None
            }
            (size, Setback::Refused) if !self.has_begun_again => {
                self.has_begun_again = true;
                size
            }
            (Some(_), Setback::Refused) if !self.has_tried_whole => None,
            _ => return false,
        };
        self.has_tried_whole |= self.size.is_none();
        self.has_tried_chunks |= self.size.is_some();
        true
    }
}

struct Upload<'a, 'b> {
    connection: &'a Connection,
    blob: &'a Blob,
    task: Option<&'a Task>,
    open: &'a dyn Fn() -> Result<BlobSource<'b>>,
    chunking: Chunking,
    state: Option<UploadState>,
    setback: Setback,
}

pub fn upload<'b>(
    connection: &Connection,
    blob: &Blob,
    task: Option<&Task>,
    open: &dyn Fn() -> Result<BlobSource<'b>>,
) -> Result<()> {
    let mut upload = Upload {
        connection,
        blob,
        task,
        open,
        chunking: Chunking::new(blob.size),
        state: None,
        setback: Setback::Other,
    };
    let mut retries = RetryPolicy::default();
    let mut furthest = 0;
    loop {
        let Err(failure) = upload.resume() else {
            return Ok(());
        };
        if matches!(failure.error().kind, Kind::Interrupted | Kind::Corrupt) {
            return retries.wait_after(failure);
        }
        // A gateway may give up on a request that the registry goes on to finish.
        if upload.setback != Setback::Other && has_blob(connection, &blob.digest)? {
            return Ok(());
        }
        upload.state = upload
            .state
            .take()
            .filter(|_| upload.setback != Setback::Refused)
            .and_then(|state| ask_offset(connection, &state.url));
        let offset = upload.state.as_ref().map_or(0, |state| state.offset);
        if offset > furthest {
            furthest = offset;
            retries = RetryPolicy::default();
        } else if !upload.chunking.adapt(upload.setback, blob.size) {
            retries.wait_after(failure)?;
        }
    }
}

impl Upload<'_, '_> {
    /// Sends the rest of the blob, and finishes the upload.
    fn resume(&mut self) -> Result<(), Failure> {
        self.setback = Setback::Other;
        let is_resumable =
            |state: &UploadState| self.chunking.size.is_some() && state.offset <= self.blob.size;
        let (mut url, mut offset) = match self.state.take().filter(is_resumable) {
            Some(state) => (state.url, state.offset),
            None => (start(self.connection)?, 0),
        };
        let mut source = (self.open)()?;
        io::copy(&mut source.by_ref().take(offset), &mut io::sink())?;
        if let Some(task) = self.task {
            task.transfer("uploading", Some(self.blob.size));
            task.moved(offset);
        }

        while let Some(size) = self.chunking.size.filter(|_| offset < self.blob.size) {
            self.state = Some(UploadState {
                url: url.clone(),
                offset,
            });
            let length = size.min(self.blob.size - offset);
            let range = format!("{offset}-{}", offset + length - 1);
            let call = Call::new(Method::PATCH, &url).header(CONTENT_RANGE, range);
            url = location(&self.send(call, &mut source, length)?)?;
            self.chunking.do_chunks_work |= offset > 0;
            offset += length;
        }
        self.state = self.chunking.size.map(|_| UploadState {
            url: url.clone(),
            offset,
        });
        url.query_pairs_mut()
            .append_pair("digest", &self.blob.digest.to_string());
        let call = Call::new(Method::PUT, url);
        let finished = self.send(call, &mut source, self.blob.size - offset);
        // Read the source to its end, where it checks its digest: the refusal may be due to a corrupt local blob.
        if finished.is_err() && self.setback == Setback::Refused {
            io::copy(&mut source, &mut io::sink())?;
        }
        Ok(require_digest(&finished?, &self.blob.digest)?)
    }

    /// Makes a request with the next `length` bytes of `source`.
    fn send(
        &mut self,
        call: Call,
        source: &mut BlobSource<'_>,
        length: u64,
    ) -> Result<Response, Failure> {
        let write = |out: &mut dyn Write| {
            let mut bytes = source.take(length);
            match self.task {
                Some(task) => io::copy(&mut task.meter(bytes), out)?,
                None => io::copy(&mut bytes, out)?,
            };
            Ok(())
        };
        let call = call.header(CONTENT_TYPE, "application/octet-stream");
        let answer = stream::send(write, |body| {
            Ok(self.connection.exchange(call.stream(body, length)))
        })?;
        self.setback = match answer.as_ref().map(|response| response.status().as_u16()) {
            Ok(..300) => return answer,
            Ok(408 | 413 | 502 | 504 | 524) => Setback::TooLong,
            Ok(429 | 500 | 503) => Setback::Other,
            Ok(_) => Setback::Refused,
            Err(failure) if failure.error().kind == Kind::Refused => Setback::Other,
            Err(_) => Setback::TooLong,
        };
        Err(failure_of(answer?))
    }
}

fn start(connection: &Connection) -> Result<Url, Failure> {
    location(&connection.send(Call::new(Method::POST, "blobs/uploads/").bytes(b""))?)
}

fn location(response: &Response) -> Result<Url, Failure> {
    let location = response
        .headers()
        .get(LOCATION)
        .and_then(|value| value.to_str().ok());
    let url = location.and_then(|location| response.url().join(location).ok());
    Ok(url.ok_or_else(|| Error::environment("the registry did not say where the upload goes"))?)
}

/// How far an upload has got, unless the registry has dropped it or does not say.
fn ask_offset(connection: &Connection, url: &Url) -> Option<UploadState> {
    let response = rt::retry(|| connection.send(Call::new(Method::GET, url))).ok()?;
    let range = response.headers().get(RANGE)?.to_str().ok()?;
    let last: u64 = range.rsplit('-').next()?.trim().parse().ok()?;
    // An empty upload has the range 0-0 too.
    let offset = if last == 0 { 0 } else { last.checked_add(1)? };
    Some(UploadState {
        url: location(&response).unwrap_or_else(|_| url.clone()),
        offset,
    })
}

fn abandon(connection: &Connection, url: &Url) {
    let _ = connection.send(Call::new(Method::DELETE, url));
}

pub fn try_to_start(connection: &Connection) -> Result<()> {
    abandon(connection, &rt::retry(|| start(connection))?);
    Ok(())
}

pub fn mount(connection: &Connection, from: &str, digest: &Digest) -> bool {
    let path = format!("blobs/uploads/?mount={digest}&from={from}");
    let call = || Call::new(Method::POST, &path).reading_from(from).bytes(b"");
    let Ok(response) = rt::retry(|| connection.send(call())) else {
        return false;
    };
    // A registry that will not mount the blob begins an upload instead.
    if response.status() != StatusCode::CREATED
        && let Ok(url) = location(&response)
    {
        abandon(connection, &url);
    }
    response.status() == StatusCode::CREATED
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chunks' sizes in MiB, with 0 for whole, that a blob of `size` MiB is tried in.
    fn ways(size: u64, setback: Setback) -> Vec<u64> {
        let mut chunking = Chunking::new(size << 20);
        let mut ways = vec![chunking.size];
        while chunking.adapt(setback, size << 20) {
            ways.push(chunking.size);
        }
        ways.iter().map(|size| size.unwrap_or(0) >> 20).collect()
    }

    #[test]
    fn each_way_is_tried_and_a_refused_upload_is_begun_once_more() {
        assert_eq!(ways(2000, Setback::TooLong), [64, 16, 5, 0]);
        assert_eq!(ways(2000, Setback::Refused), [64, 0, 0]);
        assert_eq!(ways(40, Setback::TooLong), [0, 10, 5]);
        assert_eq!(ways(1, Setback::TooLong), [0]);
        assert_eq!(ways(2000, Setback::Other), [64]);
    }
}
