//! A token service whose signed tokens a real registry checks.

use std::collections::BTreeSet;
use std::io::BufReader;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::Project;
use super::gateway::{Request, answer, read_head};
use super::servers::listen;

/// Its base64 differs between the standard alphabet and that for URLs.
pub const PASSWORD: &str = "a?>~???>>>~~~";

#[derive(Default)]
pub struct Rules {
    /// Of the user `ci`, who may push. The user `reader` has it too, and may only pull.
    pub password: String,
    /// This many requests get a 503.
    pub outages: u32,
    /// This many tokens have expired by the time that they are used, though they claim to last an hour.
    pub expired_tokens: u32,
    /// As on Quay, a repository exists once a token has been asked for to push to it. Until then, no token covers it.
    repositories: BTreeSet<String>,
}

pub struct TokenService {
    pub rules: Arc<Mutex<Rules>>,
    /// For the registry's configuration.
    pub auth: String,
}

impl TokenService {
    pub fn start() -> Self {
        let home = Project::new();
        home.sh("openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=tokens -keyout key -out certificate");
        let certificate = home.path("certificate");
        let rules = Arc::new(Mutex::new(Rules {
            password: PASSWORD.to_owned(),
            ..Rules::default()
        }));
        let shared = rules.clone();
        let address = listen(move |client| {
            if let Some(request) = read_head(&mut BufReader::new(&client)) {
                let claims = shared.lock().unwrap().claims_for(&request);
                let _ = match claims {
                    Ok(claims) => {
                        let token = json!({"token": sign(&home, &claims), "expires_in": 3600});
                        answer(&client, "200 OK", &token.to_string())
                    }
                    Err(status) => answer(&client, status, ""),
                };
            }
        });
        let auth = format!(
            "auth: {{token: {{realm: 'http://{address}/token', service: test, issuer: test, rootcertbundle: {certificate:?}}}}}"
        );
        Self { rules, auth }
    }
}

impl Rules {
    fn claims_for(&mut self, request: &Request) -> Result<Value, &'static str> {
        if self.outages > 0 {
            self.outages -= 1;
            return Err("503 Service Unavailable");
        }
        let is_from = |user| {
            let login = BASE64_STANDARD.encode(format!("{user}:{}", self.password));
            request.head.contains(&format!("Basic {login}"))
        };
        let may_push = is_from("ci");
        if !may_push && !is_from("reader") {
            return Err("401 Unauthorized");
        }

        let url = reqwest::Url::parse(&request.line.replacen("GET ", "http://tokens", 1)).unwrap();
        let mut access = Vec::new();
        for (_, scope) in url.query_pairs().filter(|(key, _)| key == "scope") {
            let [_, name, actions] = scope.split(':').collect::<Vec<_>>()[..] else {
                return Err("400 Bad Request");
            };
            let actions = if may_push { actions } else { "pull" };
            if actions.contains("push") {
                self.repositories.insert(name.to_owned());
            }
            if self.repositories.contains(name) {
                let actions: Vec<_> = actions.split(',').collect();
                access.push(json!({"type": "repository", "name": name, "actions": actions}));
            }
        }
        let now = jiff::Timestamp::now().as_second();
        let expiry = if self.expired_tokens > 0 {
            now - 100
        } else {
            now + 3600
        };
        self.expired_tokens = self.expired_tokens.saturating_sub(1);
        Ok(
            json!({"iss": "test", "aud": "test", "sub": "ci", "nbf": now - 200, "exp": expiry, "access": access}),
        )
    }
}

fn sign(home: &Project, claims: &Value) -> String {
    let certificate = home.read("certificate");
    let certificate: String = certificate
        .lines()
        .filter(|line| !line.starts_with('-'))
        .collect();
    let header = json!({"typ": "JWT", "alg": "RS256", "x5c": [certificate]});
    let text = [&header, claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = home.sh(&format!(
        "printf %s {text} | openssl dgst -sha256 -sign key | basenc --base64url -w 0 | tr -d ="
    ));
    format!("{text}.{signature}")
}

/// A login in the format of Docker's `config.json`.
pub fn login(registry: &str, user: &str, password: &str) -> String {
    let auth = BASE64_STANDARD.encode(format!("{user}:{password}"));
    json!({"auths": {registry: {"auth": auth}}}).to_string()
}
