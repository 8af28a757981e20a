//! Signs in to a registry, and again whenever a token has expired or is refused.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use docker_credential::DockerCredential;
use reqwest::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use reqwest::{Client, Response, Url};
use serde::Deserialize;

use super::connection::answer_limit;
use super::{Reference, login};
use crate::error::{Error, Kind, Result};
use crate::oci::redirect;
use crate::rt::{self, Failure, http};

/// The sign-in scheme that a registry's `WWW-Authenticate` header asks for.
#[derive(Clone, Debug, PartialEq)]
enum Challenge {
    Basic,
    Bearer {
        realm: String,
        service: Option<String>,
    },
}

/// The value of an `Authorization` header.
#[derive(Clone, Default)]
pub struct Authorization {
    pub header: Option<String>,
    expires: Option<Instant>,
    /// The header was made for this request, and did not come from the cache.
    pub is_new: bool,
}

#[derive(Deserialize)]
struct TokenResponse {
    token: Option<String>,
    access_token: Option<String>,
    expires_in: Option<f64>,
}

pub struct Authenticator {
    client: Client,
    reference: Reference,
    is_encrypted: bool,
    challenge: Mutex<Option<Challenge>>,
    /// Authorizations, by their scopes.
    cache: Mutex<HashMap<Vec<String>, Authorization>>,
}

impl Authenticator {
    pub fn new(client: &Client, reference: &Reference, is_encrypted: bool) -> Self {
        Self {
            client: client.clone(),
            reference: reference.clone(),
            is_encrypted,
            challenge: Mutex::default(),
            cache: Mutex::default(),
        }
    }

    /// Records the challenge in a refusal, and drops the cached tokens.
    pub fn note_challenge(&self, response: &Response) {
        let headers = response
            .headers()
            .get_all(WWW_AUTHENTICATE)
            .iter()
            .filter_map(|value| value.to_str().ok());
        if let Some(challenge) = challenge_in(headers) {
            *rt::lock(&self.challenge) = Some(challenge);
        }
        rt::lock(&self.cache).clear();
    }

    pub fn authorize(&self, scopes: &[String]) -> Result<Authorization, Failure> {
        let Some(challenge) = rt::lock(&self.challenge).clone() else {
            return Ok(Authorization::default());
        };
        // The lock is held while signing in, so that threads share one token.
        let mut cache = rt::lock(&self.cache);
        if let Some(grant) = cache
            .get(scopes)
            .filter(|grant| grant.expires.is_none_or(|expires| Instant::now() < expires))
        {
            return Ok(Authorization {
                is_new: false,
                ..grant.clone()
            });
        }
        let grant = match challenge {
            Challenge::Basic => Authorization {
                header: self.login()?,
                expires: None,
                is_new: true,
            },
            Challenge::Bearer { realm, service } => {
                self.token(&realm, service.as_deref(), scopes)?
            }
        };
        cache.insert(scopes.to_vec(), grant.clone());
        Ok(grant)
    }

    /// The user's name and password, as a header.
    fn login(&self) -> Result<Option<String>> {
        let pair = match login(&self.reference)?.credential {
            Some(DockerCredential::UsernamePassword(user, password)) => {
                format!("{user}:{password}")
            }
            // Registries take an identity token as the password of this user name.
            Some(DockerCredential::IdentityToken(token)) => {
                format!("00000000-0000-0000-0000-000000000000:{token}")
            }
            None => return Ok(None),
        };
        Ok(Some(format!("Basic {}", BASE64_STANDARD.encode(pair))))
    }

    fn token(
        &self,
        realm: &str,
        service: Option<&str>,
        scopes: &[String],
    ) -> Result<Authorization, Failure> {
        let mut url = Url::parse(realm)
            .map_err(|_| Error::environment("the registry names no usable token service"))?;
        if self.is_encrypted && url.scheme() != "https" {
            return Err(Error::environment(
                "the registry's token service has no TLS, so no password is sent to it",
            )
            .into());
        }
        url.query_pairs_mut()
            .extend_pairs(service.map(|service| ("service", service)))
            .extend_pairs(scopes.iter().map(|scope| ("scope", scope)));
        let mut request = self.client.get(url);
        if let Some(login) = self.login()? {
            request = request.header(AUTHORIZATION, login);
        }
        let of_service = |error: Error| error.about("the registry's token service");
        let asked_at = Instant::now();
        let response =
            redirect::send(request, answer_limit()?).map_err(|failure| failure.map(of_service))?;
        let status = response.status();
        if matches!(status.as_u16(), 401 | 403) {
            return Err(self
                .refusal(&format!("its token service answered {status}"))
                .into());
        }
        if !status.is_success() {
            let error = of_service(Error::environment(format!("it answered {status}")));
            return Err(http::failure(&response, error).map(|error| error.blame(Kind::Environment)));
        }
        let no_token = || of_service(Error::environment("its answer has no token"));
        let json = http::bytes(response, 1 << 20)?;
        let answer: TokenResponse = serde_json::from_slice(&json).map_err(|_| no_token())?;
        let token = answer.token.or(answer.access_token).ok_or_else(no_token)?;
        // The protocol's default is a minute. A token must outlive the start of the request that carries it.
        let seconds = answer.expires_in.unwrap_or(60.0) * 0.8;
        let life = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        Ok(Authorization {
            header: Some(format!("Bearer {token}")),
            expires: asked_at.checked_add(life),
            is_new: true,
        })
    }

    pub fn refusal(&self, said: &str) -> Error {
        let registry = self.reference.registry();
        let login = login(&self.reference).unwrap_or_default();
        let message = format!("the registry refused access ({said})");
        if let Some(trouble) = login.trouble {
            return Error::new(Kind::Refused, format!("{message}, and {trouble}"));
        }
        let help = match login.credential {
            Some(_) => format!(
                "check that the login from `docker login {registry}` is current, and has the right to that repository"
            ),
            None => format!("there is no login for it here: run `docker login {registry}`"),
        };
        Error::new(Kind::Refused, message).help(help)
    }
}

/// Prefers a bearer token, which keeps the password out of each request.
fn challenge_in<'a>(headers: impl Iterator<Item = &'a str>) -> Option<Challenge> {
    let mut found = None;
    for challenge in
        headers.flat_map(|header| http_auth::parse_challenges(header).unwrap_or_default())
    {
        let parameter = |name: &str| {
            let found = challenge
                .params
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        if challenge.scheme.eq_ignore_ascii_case("bearer") {
            return Some(Challenge::Bearer {
                realm: parameter("realm")?,
                service: parameter("service"),
            });
        }
        if challenge.scheme.eq_ignore_ascii_case("basic") {
            found = Some(Challenge::Basic);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_preferred_to_a_password() {
        let headers = [
            "Basic realm=\"x\"",
            "bearer realm=\"https://t.example.org/a,b\",scope=\"r:pull,push\"",
        ];
        let bearer = Challenge::Bearer {
            realm: "https://t.example.org/a,b".into(),
            service: None,
        };
        assert_eq!(challenge_in(headers.into_iter()), Some(bearer));
        assert_eq!(
            challenge_in(headers.into_iter().take(1)),
            Some(Challenge::Basic)
        );
    }
}
