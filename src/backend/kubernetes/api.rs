//! Requests to a cluster's API server.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::client;
use crate::error::{Context, Error, Kind, Result};
use crate::format::records::KubeNamespace;
use crate::rt::{self, Failure, RetryPolicy};
use crate::text::printable;

const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// Of Pods that are made at once, all but one may find that their quota's count has just changed.
const MAX_CONFLICTS: u64 = 20;

pub struct Api {
    pub namespace: KubeNamespace,
    pub client: Client,
}

impl Api {
    pub fn connect(namespace: KubeNamespace) -> Result<Self> {
        let client = client::connect(namespace.context.as_ref())?;
        Ok(Self { namespace, client })
    }

    /// The path of this namespace's objects of one kind, such as `pods`, and then `rest`.
    pub fn path(&self, kind: &str, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{kind}{rest}", self.namespace.name)
    }

    /// The error's kind is `Refused` for a denied request, `Input` for an invalid object, and `Missing` for an
    /// absent one.
    pub fn request<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T> {
        let (mut retries, mut conflicts) = (RetryPolicy::default(), 0);
        for attempt in 0.. {
            let body = body.map(Value::to_string).unwrap_or_default().into_bytes();
            let request = Request::builder().method(&method).uri(path);
            let request = request.header(CONTENT_TYPE, "application/json").body(body);
            let request = request.map_err(Error::input)?;
            tracing::debug!("{method} {path}");
            let failure =
                match rt::wait_until(rt::after(ANSWER_LIMIT), self.client.request_text(request))? {
                    Some(Ok(json)) => {
                        return serde_json::from_str(&json).context("reading the cluster's answer");
                    }
                    // An earlier attempt has made the object, though its answer was lost.
                    Some(Err(kube::Error::Api(status)))
                        if status.reason == "AlreadyExists" && attempt > 0 =>
                    {
                        break;
                    }
                    Some(Err(kube::Error::Api(status)))
                        if status.reason == "Conflict" && conflicts < MAX_CONFLICTS =>
                    {
                        conflicts += 1;
                        let pause = RandomState::new().hash_one(()) % (100 * conflicts);
                        rt::sleep(Duration::from_millis(pause))?;
                        continue;
                    }
                    Some(Err(error)) => failure_of(&error),
                    None => rt::http::silence(ANSWER_LIMIT).into(),
                };
            retries.wait_after(failure)?;
        }
        Ok(serde_json::from_value(Value::Null)?)
    }

    /// Refuses a user who lacks one of the rights of the shipped Role.
    pub fn require_rights(&self) -> Result<()> {
        // A stream is opened with GET, and newer clusters ask for `create` as well.
        const RIGHTS: [(&str, &str); 7] = [
            ("create", ""),
            ("list", ""),
            ("delete", ""),
            ("get", "exec"),
            ("create", "exec"),
            ("get", "attach"),
            ("create", "attach"),
        ];
        let lacking = rt::parallel(&RIGHTS, RIGHTS.len(), |(verb, part)| {
            let right = json!({"namespace": self.namespace.name, "verb": verb, "resource": "pods", "subresource": part});
            let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": right}});
            let answer: Value = self.request(
                Method::POST,
                "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
                Some(&review),
            )?;
            Ok((answer["status"]["allowed"] != true).then(|| {
                format!("{verb} pods/{part}")
                    .trim_end_matches('/')
                    .to_owned()
            }))
        })?;
        let lacking: Vec<String> = lacking.into_iter().flatten().collect();
        if lacking.is_empty() {
            return Ok(());
        }
        Err(Error::new(
            Kind::Refused,
            format!(
                "in the namespace {}, you may not {}",
                self.namespace.name,
                lacking.join(", ")
            ),
        )
        .help("ask for the Role in kubernetes/role.yaml, which `rocstack init` writes"))
    }
}

pub fn failure_of(error: &kube::Error) -> Failure {
    let kube::Error::Api(status) = error else {
        let unreachable = Error::caused_by(error).about("cannot reach the cluster");
        return match error {
            _ if rt::http::is_bad_certificate(error) => Failure::Final(unreachable),
            kube::Error::Auth(_) => Failure::Final(unreachable),
            _ => Failure::Retryable(unreachable),
        };
    };
    let error = Error::environment(format!("{:.2000}", printable(&status.message)));
    let wait = status
        .details
        .as_ref()
        .map_or(0, |details| details.retry_after_seconds);
    match status.code {
        401 | 403 => Failure::Final(error.blame(Kind::Refused)),
        400 | 422 => Failure::Final(error.blame(Kind::Input)),
        404 | 410 => Failure::Final(error.blame(Kind::Missing)),
        429 => Failure::Later(error, wait),
        408 | 500.. => Failure::Retryable(error),
        _ => Failure::Final(error),
    }
}

/// The message in one of the API's `Status` objects.
pub fn message_in(json: &[u8]) -> Option<String> {
    Some(printable(serde_json::from_slice::<Value>(json).ok()?["message"].as_str()?).into_owned())
}
