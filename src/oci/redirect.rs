//! Follows redirects so that a login reaches only the server that it is for. reqwest drops it for the first request
//! to another server, but sends it again if that server redirects to itself.

use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH, LOCATION};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};

use crate::error::Error;
use crate::rt::{Failure, http};

const MAX_REDIRECTS: usize = 10;

/// Like [`http::send`]. The request's client must have been built with `Policy::none()`.
pub fn send(request: RequestBuilder, limit: Duration) -> Result<Response, Failure> {
    let (client, request) = request.build_split();
    let mut request = request.map_err(|error| Error::caused_by(&error.without_url()))?;
    for _ in 0..=MAX_REDIRECTS {
        let copy = request.try_clone();
        let response = http::send(
            RequestBuilder::from_parts(client.clone(), request),
            None,
            limit,
        )?;
        let (Some(mut next), Some(target)) = (copy, target_of(&response)) else {
            return Ok(response);
        };
        if target.origin() != next.url().origin() {
            next.headers_mut().remove(AUTHORIZATION);
        }
        if response.status() == StatusCode::SEE_OTHER && next.method() != Method::HEAD {
            *next.method_mut() = Method::GET;
            *next.body_mut() = None;
            next.headers_mut().remove(CONTENT_LENGTH);
        }
        *next.url_mut() = target;
        request = next;
    }
    Err(Error::environment(format!("it redirects more than {MAX_REDIRECTS} times")).into())
}

fn target_of(response: &Response) -> Option<Url> {
    if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
        return None;
    }
    let location = str::from_utf8(response.headers().get(LOCATION)?.as_bytes()).ok()?;
    let target = response.url().join(location).ok()?;
    matches!(target.scheme(), "http" | "https").then_some(target)
}
