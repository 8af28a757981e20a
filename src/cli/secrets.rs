//! Tells the scrubber the secrets on the command line and in variables, before anything can echo them.

use crate::text::secrets::{self, Secrets};

pub fn learn() {
    let arguments = std::env::args_os().skip(1);
    let variables =
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ROCSTACK_"));
    let mut previous = String::new();
    for word in arguments.chain(variables.map(|(_, value)| value)) {
        let word = word.to_string_lossy().into_owned();
        secrets::remember(|secrets| learn_word(secrets, &previous, &word));
        previous = word;
    }
    // A script with the network is given these.
    for proxy in crate::rt::http::proxy_env().values() {
        let address = proxy.split_once("://").map_or(&**proxy, |(_, rest)| rest);
        if let Some((login, _)) = address.rsplit_once('@') {
            secrets::remember(|secrets| {
                secrets.add_urls(&format!("http://{address}"));
                secrets.add_unnamed(&format!("{login}@"));
            });
        }
    }
}

/// Any flag's value is looked at, so that a new or a mistyped flag is covered too.
fn learn_word(secrets: &mut Secrets, previous: &str, word: &str) {
    let (flag, value) = if word.starts_with("--") {
        word.split_once('=').unwrap_or((word, ""))
    } else if let Some(value) = word.strip_prefix("-e") {
        ("-e", value.trim_start_matches('='))
    } else {
        (previous, word)
    };
    let is_name = |name: &str| {
        name.chars()
            .all(|c| c.is_alphanumeric() || "_-:".contains(c))
    };
    match value.split_once('=').filter(|(name, _)| is_name(name)) {
        Some((name, value)) if ["--set", "--env", "-e"].contains(&flag) => {
            secrets.add_given(name, value)
        }
        Some((name, values)) if flag == "--sweep" => {
            for (value, number) in values.split(',').zip(1..) {
                secrets.add_given(&format!("{number}.{name}"), value.trim_matches([' ', '"']));
            }
        }
        // Anything but a file's name here is a secret that was given by mistake.
        Some((_, file)) if flag == "--secret" => {
            if !std::path::Path::new(file).exists() {
                secrets.add_unnamed(file);
            }
        }
        Some((name, value)) => secrets.add_passed(name, value),
        None => secrets.add_urls(value),
    }
    // A registry's reference has no scheme.
    for reference in value.split(',').filter(|text| !text.contains("://")) {
        if let Some((login, _)) = reference
            .rsplit_once('@')
            .filter(|(_, host)| !host.starts_with("sha256:"))
            && let Some((user, password)) = login.split_once(':')
            && !user.contains(['/', ' ', '='])
        {
            secrets.add_unnamed(password);
            secrets.add_unnamed(&format!("{login}@"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_however_its_flag_is_written() {
        for word in [
            "token=0123abcd",
            "--set=api-token=0123abcd",
            "-eDB_PASSWORD=0123abcd",
            "INDEX=https://me:0123abcd@host/simple",
            "--cache=folder,me:0123abcd@host:5000/cache",
            "http://me:0123abcd@host/debian",
        ] {
            let mut secrets = Secrets::default();
            learn_word(&mut secrets, "--set", word);
            assert!(secrets.has("0123abcd"), "{word}");
        }
        let mut secrets = Secrets::default();
        for word in [
            "rev=0123abcd",
            "host:5000/image@sha256:0123abcd",
            "ssh://me@0123abcd",
        ] {
            learn_word(&mut secrets, "--set", word);
            assert_eq!(secrets.scrub(word.as_bytes()), word.as_bytes());
        }
    }
}
