//! Removes passwords and tokens from URLs.

/// `text` with the user name and password of every URL in it removed.
pub fn without_credentials(text: &str) -> String {
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(['/', ' ', '\n']).next().unwrap_or_default();
        clean.push_str("://");
        clean.push_str(&part[authority.rfind('@').map_or(0, |at| at + 1)..]);
    }
    clean
}

/// A URL without its credentials or its query, which often holds a token.
pub fn public_url(url: &str) -> String {
    without_credentials(url.split('?').next().unwrap_or(url))
}

/// Whether it names a file of this machine.
pub fn is_local_url(url: &str) -> bool {
    url.starts_with('/') || url.to_lowercase().starts_with("file:")
}

/// The URLs in a text. Each ends at a space or a quote.
pub fn urls_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || c == '\'' || c == '"')
        .filter(|word| word.contains("://"))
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
    fn credentials_leave_urls() {
        assert_eq!(
            without_credentials("from https://me:p@ss@host/a@b and ssh://git@other"),
            "from https://host/a@b and ssh://other"
        );
    }
}
