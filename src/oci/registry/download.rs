//! Downloads a blob, and resumes if the connection breaks.

use std::io::{self, Read};
use std::sync::Arc;

use reqwest::header::{CONTENT_RANGE, RANGE};
use reqwest::{Method, StatusCode};

use super::connection::{Call, Connection};
use crate::error::Error;
use crate::oci::{Digest, Hasher};
use crate::rt::{self, Failure, http};

pub struct BlobReader {
    connection: Arc<Connection>,
    digest: Digest,
    /// The blob's largest allowed size.
    limit: u64,
    body: Option<Box<dyn Read + Send>>,
    offset: u64,
    hash: Hasher,
}

impl BlobReader {
    pub fn new(connection: Arc<Connection>, digest: Digest, limit: u64) -> Self {
        Self {
            connection,
            digest,
            limit,
            body: None,
            offset: 0,
            hash: Hasher::default(),
        }
    }

    /// Requests the blob from `offset` on.
    fn request_rest(&self) -> Result<Box<dyn Read + Send>, Failure> {
        let mut call = Call::new(Method::GET, format!("blobs/{}", self.digest));
        if self.offset > 0 {
            call = call.header(RANGE, format_args!("bytes={}-", self.offset));
        }
        let response = self.connection.send(call)?;
        let is_rest = response.status() == StatusCode::PARTIAL_CONTENT
            && response.headers().contains_key(CONTENT_RANGE);
        let mut body = http::body(response)?;
        // Some servers ignore the range, so skip the bytes that were already read.
        if !is_rest {
            io::copy(&mut body.by_ref().take(self.offset), &mut io::sink())
                .map_err(|error| Failure::Retryable(error.into()))?;
        }
        Ok(Box::new(body))
    }

    fn try_read(&mut self, buffer: &mut [u8]) -> Result<usize, Failure> {
        let mut body = match self.body.take() {
            Some(body) => body,
            None => self.request_rest()?,
        };
        let length = body
            .read(buffer)
            .map_err(|error| Failure::Retryable(error.into()))?;
        self.body = Some(body);
        Ok(length)
    }
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = rt::retry(|| self.try_read(buffer))?;
        self.offset += length as u64;
        if self.offset > self.limit {
            let message = format!(
                "the registry's copy is corrupt: it has more than {} bytes",
                self.limit
            );
            return Err(Error::environment(message).into());
        }
        self.hash.update(&buffer[..length]);
        if length == 0 && !buffer.is_empty() && self.hash.blob().digest != self.digest {
            return Err(Error::environment("the registry's copy is corrupt").into());
        }
        Ok(length)
    }
}
