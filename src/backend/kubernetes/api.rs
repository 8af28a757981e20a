//! Requests to a cluster's API server, through one `kubectl proxy`, which knows every cloud's login.
//!
//! Streams use the proxy too: a `kubectl exec` for each stream would cost a process for each node.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::{Context, Error, Kind, Result};
use crate::format::records::KubeNamespace;
use crate::rt::{self, Failure, http, process};
use crate::text::printable;

const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// Where a Pod finds its own namespace.
const OWN_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// The current context, with `namespace` or else the context's own. Inside a Pod, no kubeconfig is needed.
pub fn current_namespace(namespace: Option<&str>) -> Result<KubeNamespace> {
    if process::find("kubectl").is_none() {
        return Err(
            Error::environment("--kube needs kubectl, which is not in PATH")
                .help("install kubectl"),
        );
    }
    let view = process::output(
        Command::new("kubectl").args(["config", "view", "--minify", "--output", "json"]),
    );
    let (context, own) = match (view, std::fs::read_to_string(OWN_NAMESPACE)) {
        (Ok(json), _) => {
            let config: Value = serde_json::from_slice(&json)?;
            let text = |value: &Value| value.as_str().map(String::from);
            (
                text(&config["current-context"]),
                text(&config["contexts"][0]["context"]["namespace"]),
            )
        }
        (Err(_), Ok(own)) => (None, Some(own.trim().to_owned())),
        (Err(error), Err(_)) => {
            return Err(
                error.help("choose a cluster with KUBECONFIG, or `kubectl config use-context`")
            );
        }
    };
    let name = namespace
        .map(String::from)
        .or(own)
        .unwrap_or_else(|| "default".to_owned());
    if name.is_empty()
        || !name
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    {
        return Err(Error::input(format!(
            "`{name}` is not the name of a namespace"
        )));
    }
    Ok(KubeNamespace { context, name })
}

pub struct Api {
    pub namespace: KubeNamespace,
    pub socket: PathBuf,
    client: Client,
    /// `proxy.sh`, which ends when its input does.
    proxy: Child,
    _folder: tempfile::TempDir,
}

impl Api {
    pub fn connect(namespace: KubeNamespace) -> Result<Self> {
        // The folder is private, and in /tmp because a socket's path must be short.
        let folder = tempfile::Builder::new()
            .prefix("rocstack-kube")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in("/tmp")?;
        let socket = folder.path().join("api");
        let log = folder.path().join("log");
        let mut command = Command::new("sh");
        command
            .args(["-c", include_str!("proxy.sh"), "proxy.sh"])
            .arg(folder.path());
        command.args(
            namespace
                .context
                .iter()
                .map(|context| format!("--context={context}")),
        );
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(std::fs::File::create(&log)?)
            .process_group(0);
        let api = Self {
            client: http::client(|builder| builder.no_proxy().unix_socket(socket.clone()))?,
            proxy: command.spawn()?,
            namespace,
            socket,
            _folder: folder,
        };
        let deadline = Instant::now() + ANSWER_LIMIT;
        while !api.socket.exists() {
            if log.with_file_name("ended").exists() || Instant::now() > deadline {
                return Err(
                    Error::environment("kubectl proxy did not start").output(&api.last_log_line())
                );
            }
            rt::sleep(Duration::from_millis(20))?;
        }
        Ok(api)
    }

    /// The last line that kubectl has printed.
    fn last_log_line(&self) -> String {
        let log = std::fs::read(self.socket.with_file_name("log")).unwrap_or_default();
        printable(
            String::from_utf8_lossy(&log)
                .lines()
                .last()
                .unwrap_or_default(),
        )
        .into_owned()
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
        let json = rt::retry(|| {
            let mut request = self
                .client
                .request(method.clone(), format!("http://localhost{path}"));
            if let Some(body) = body {
                request = request
                    .header(CONTENT_TYPE, "application/json")
                    .body(body.to_string());
            }
            let response = http::send(request, None, ANSWER_LIMIT)?;
            let status = response.status();
            let failure = http::failure(&response, Error::environment(status));
            let json = http::bytes(response, 256 << 20)?;
            if status.is_success() {
                return Ok(json);
            }
            let message = message_in(&json).unwrap_or_else(|| {
                format!(
                    "cannot reach the cluster ({status}): {}",
                    self.last_log_line()
                )
            });
            Err(match status.as_u16() {
                401 | 403 => Failure::Final(Error::new(Kind::Refused, message)),
                400 | 422 => Failure::Final(Error::input(message)),
                _ => failure.map(|error| Error { message, ..error }),
            })
        })?;
        serde_json::from_slice(&json).context("reading the cluster's answer")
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

/// The message in one of the API's `Status` objects.
pub fn message_in(json: &[u8]) -> Option<String> {
    Some(printable(serde_json::from_slice::<Value>(json).ok()?["message"].as_str()?).into_owned())
}

impl Drop for Api {
    fn drop(&mut self) {
        // `wait` closes the proxy's standard input first, which ends it.
        let _ = self.proxy.wait();
    }
}
