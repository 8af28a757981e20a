//! The proxy variables, read as Go's programs read them, and so as docker, skopeo and kubectl do.
//!
//! The matchers in reqwest and kube know no port and no `*.` in `NO_PROXY`, and do not exempt loopback.

use std::net::IpAddr;

use ipnet::IpNet;
use reqwest::Url;

/// A variable's value under its upper-case name, or else its lower-case one.
fn variable(name: &str) -> Option<String> {
    let names = [name.to_uppercase(), name.to_lowercase()];
    let mut values = names.iter().filter_map(|name| std::env::var(name).ok());
    values.find(|value| !value.is_empty())
}

/// The proxy of `HTTP_PROXY` or `HTTPS_PROXY` for a request to `url`.
pub fn for_url(url: &Url) -> Option<String> {
    named(&format!("{}_proxy", url.scheme()), url)
}

/// The proxy in the variable `name`, unless `url` goes without.
pub fn named(name: &str, url: &Url) -> Option<String> {
    let proxy = variable(name).filter(|_| !is_loopback(url) && !is_exempt(url))?;
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    // Go leaves the name to a SOCKS server, which may be the only one to know it.
    Some(format!("{scheme}{proxy}").replacen("socks5://", "socks5h://", 1))
}

/// Whether `NO_PROXY` names the host.
pub fn is_exempt(url: &Url) -> bool {
    let list = variable("no_proxy").unwrap_or_default().to_lowercase();
    list.split(',').any(|entry| is_named_by(entry.trim(), url))
}

fn host_of(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

pub fn is_loopback(url: &Url) -> bool {
    let host = host_of(url);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn is_named_by(entry: &str, url: &Url) -> bool {
    let (host, ip) = (host_of(url), host_of(url).parse::<IpAddr>().ok());
    if let Ok(network) = entry.parse::<IpNet>() {
        return ip.is_some_and(|ip| network.contains(&ip));
    }
    let name = match entry.rsplit_once(':') {
        Some((name, port)) if entry.parse::<IpAddr>().is_err() && !entry.ends_with(']') => {
            if port.parse().ok() != url.port_or_known_default() {
                return false;
            }
            name
        }
        _ => entry,
    };
    if let Ok(named) = name.trim_matches(['[', ']']).parse::<IpAddr>() {
        return ip == Some(named);
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => {
            entry == "*" || host == name || !name.is_empty() && host.ends_with(&format!(".{name}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (entry, url, expected) in [
            ("example.org", "https://example.org", true),
            ("example.org", "https://r.example.org:5000", true),
            ("example.org", "https://notexample.org", false),
            (".example.org", "https://example.org", false),
            ("*.example.org", "https://r.example.org", true),
            ("r.example.org:5000", "https://r.example.org:5000", true),
            ("r.example.org:5000", "https://r.example.org", false),
            ("r.example.org:443", "https://r.example.org", true),
            ("192.0.2.0/24", "http://192.0.2.7:5", true),
            ("192.0.2.7:5", "http://192.0.2.7:5", true),
            ("192.0.2.7:5", "http://192.0.2.7:6", false),
            ("2001:db8::1", "http://[2001:db8::1]:5", true),
            ("[2001:db8::1]:5", "http://[2001:db8::1]:5", true),
            ("*", "http://any", true),
            ("", "http://any.", false),
        ] {
            let url = url.parse().unwrap();
            assert_eq!(is_named_by(entry, &url), expected, "{entry} {url}");
        }
    }

    #[test]
    fn loopback_is_known_by_its_whole_name() {
        for (host, expected) in [
            ("localhost:5000", true),
            ("127.0.0.2", true),
            ("[::1]:5", true),
            ("localhost.example.org", false),
            ("127.0.0.1.example.org:5", false),
        ] {
            let url = format!("http://{host}").parse().unwrap();
            assert_eq!(is_loopback(&url), expected, "{host}");
        }
    }
}
