//! Finds the passwords and tokens in URLs.

use std::ops::Range;

use bstr::ByteSlice;

/// The value of a query's parameter is secret if its name ends in one of these. A bare `key` is too often no secret.
const SECRET_PARAMETERS: [&str; 9] = [
    "token",
    "password",
    "secret",
    "sig",
    "signature",
    "credential",
    "apikey",
    "api_key",
    "access_key",
];
const QUOTES: &[u8] = b"'\"`<>\0";

/// For each URL in a text, where it starts after its `://`, and the rest of it up to any next URL.
fn addresses(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    text.find_iter("://").map(|at| {
        let rest = &text[at + 3..];
        let is_end =
            |at: &usize| rest[*at].is_ascii_whitespace() || rest[*at..].starts_with(b"://");
        let word = &rest[..(0..rest.len()).find(is_end).unwrap_or(rest.len())];
        // A quote ends a URL, unless it is in a password.
        let first_quote = word.find_byteset(QUOTES).unwrap_or(word.len());
        let is_in_password =
            word[..first_quote]
                .split_once_str(":")
                .is_some_and(|(user, start)| {
                    !user.contains(&b'/') && !user.starts_with(b"[") && !is_port(start)
                });
        let host = login_length(word).filter(|_| is_in_password).unwrap_or(0);
        let length = word[host..]
            .find_byteset(QUOTES)
            .map_or(word.len(), |end| host + end);
        (at + 3, &word[..length])
    })
}

/// Whether what follows a colon is a port, or a shell's variable for one, and then perhaps a path.
fn is_port(text: &[u8]) -> bool {
    let port = &text[..text.find_byteset("/?#").unwrap_or(text.len())];
    port.starts_with(b"$") || !port.is_empty() && port.iter().all(u8::is_ascii_digit)
}

/// The length of the `USER:PASSWORD` that an address starts with.
fn login_length(address: &[u8]) -> Option<usize> {
    let authority = &address[..address.find_byteset("/?#").unwrap_or(address.len())];
    let host = authority.rsplit_str("@").next()?;
    // What looks like a host with no port after its colon is the start of a password that has a slash.
    let is_cut_short = !host.starts_with(b"[")
        && host
            .split_once_str(":")
            .is_some_and(|(_, port)| !is_port(port));
    let later = address[authority.len()..]
        .find_byte(b'@')
        .filter(|_| is_cut_short);
    let at = later
        .map(|at| authority.len() + at)
        .or(authority.rfind_byte(b'@'))?;
    (!address[at..].starts_with(b"@sha256:")).then_some(at)
}

/// The ranges of the passwords and tokens in a text's URLs, in order. Skips variables, a template's fields, and what
/// has been hidden already.
pub(super) fn secret_parts(text: &[u8]) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    for (start, address) in addresses(text) {
        let login = login_length(address).unwrap_or(0);
        let is_web = text[..start].ends_with(b"http://") || text[..start].ends_with(b"https://");
        match address[..login].find_byte(b':') {
            _ if address.starts_with(b"***") => {}
            // A forge takes a token as the user's name, with no password or a fixed one.
            Some(colon)
                if colon + 1 == login || address[colon..].starts_with(b":x-oauth-basic@") =>
            {
                parts.push(start..start + colon);
            }
            Some(colon) => parts.push(start + colon + 1..start + login),
            None if is_web => parts.push(start..start + login),
            None => {}
        }
        let Some(query) = address[login..].find_byte(b'?') else {
            continue;
        };
        let mut at = start + login + query + 1;
        for parameter in address[login + query + 1..].split_str("&") {
            if let Some((name, value)) = parameter.split_once_str("=")
                && SECRET_PARAMETERS
                    .iter()
                    .any(|word| name.to_ascii_lowercase().ends_with(word.as_bytes()))
            {
                let is_of_token =
                    |byte: &&u8| byte.is_ascii_alphanumeric() || b"%._~+/=-".contains(byte);
                let length = value.iter().take_while(is_of_token).count();
                parts.push(at + name.len() + 1..at + name.len() + 1 + length);
            }
            at += parameter.len() + 1;
        }
    }
    parts.retain(|part| {
        let secret = &text[part.clone()];
        let is_variable = secret == b"%s"
            || secret.starts_with(b"{") && secret.ends_with(b"}")
            || secret.starts_with(b"${")
            || secret.starts_with(b"$(")
            || secret.starts_with(b"$") && !secret.iter().any(u8::is_ascii_lowercase);
        let is_hidden = secret.starts_with(b"***") && secret.ends_with(b"***");
        !(secret.is_empty() || is_variable || is_hidden)
    });
    parts
}

/// `text` with the user name and password of every URL in it removed.
pub fn without_credentials(text: &str) -> String {
    let mut clean = String::new();
    let mut done = 0;
    for (start, address) in addresses(text.as_bytes()) {
        if let Some(login) = login_length(address) {
            clean += &text[done..start];
            done = start + login + 1;
        }
    }
    clean + &text[done..]
}

/// A URL without its credentials or its query, which often holds a token.
pub fn public_url(url: &str) -> String {
    let url = without_credentials(url);
    url.split('?').next().unwrap_or_default().to_owned()
}

/// Whether `url` names a file of this machine.
pub fn is_local_url(url: &str) -> bool {
    url.starts_with('/') || url.to_lowercase().starts_with("file:")
}

/// The URLs in a text.
pub fn urls_in(text: &str) -> impl Iterator<Item = &str> {
    addresses(text.as_bytes()).filter_map(|(start, address)| {
        let scheme =
            text[..start - 3].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '+');
        text.get(scheme.len()..start + address.len())
    })
}

/// `text` with each URL in it made [public](public_url).
pub fn without_secrets(text: &str) -> String {
    let mut clean = text.to_owned();
    for url in urls_in(text) {
        clean = clean.replacen(url, &public_url(url), 1);
    }
    without_credentials(&clean)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_secrets_are_found() {
        for (text, expected) in [
            ("https://me:p@ss@host/a@b", &["p@ss"][..]),
            (
                "curl 'http://me:a/b+c=@host:8/x' ftp://u:é@h",
                &["a/b+c=", "é"],
            ),
            (
                "https://ghp_1@host https://ghp_2:x-oauth-basic@host",
                &["ghp_1", "ghp_2"],
            ),
            (
                "http://h/f?author=me&X-Amz-Signature=ab&token=cd#e",
                &["ab", "cd"],
            ),
            (
                "'http://u:a'b\"<`c@h/x' \"http://h:80\",\"a@b\"",
                &["a'b\"<`c"],
            ),
            (
                "http://h/?token=ab,12.5 http://h/?key=size https://%s:%s@h?token={t}",
                &["ab"],
            ),
            ("http://h/?to=http://u:p@other", &["p"]),
            (
                "ssh://git@host https://host:8080/a@v1 http://[::1]/a@b",
                &[],
            ),
            (
                "docker://name:tag@sha256:00 https://ci:$TOKEN@host http://h:$PORT/a@b",
                &[],
            ),
            ("://:@ :// ://?=&", &[]),
        ] {
            let parts = secret_parts(text.as_bytes());
            let found: Vec<_> = parts.into_iter().map(|part| &text[part]).collect();
            assert_eq!(found, expected, "{text}");
        }
    }

    #[test]
    fn credentials_leave_urls() {
        assert_eq!(
            without_credentials("from https://me:p@ss@host/a@b and ssh://git@other"),
            "from https://host/a@b and ssh://other"
        );
    }
}
