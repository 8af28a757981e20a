//! How this machine reaches its mirrors.

use std::process::Command;
use std::sync::OnceLock;

use bstr::ByteSlice;

/// This machine's settings. None of them is in a key or a lock.
#[derive(Debug, Default)]
pub struct AptSettings {
    /// URLs, or whole `deb` lines.
    pub mirrors: Vec<String>,
    given: Vec<(String, String)>,
    options: OnceLock<Vec<String>>,
}

impl AptSettings {
    pub fn new(mirrors: Vec<String>, given: Vec<(String, String)>) -> Self {
        Self {
            mirrors,
            given,
            options: OnceLock::new(),
        }
    }

    /// Lines of `apt.conf`: the `Acquire::` options of this machine's apt, then those given.
    pub fn options(&self) -> &[String] {
        self.options.get_or_init(|| {
            // An interrupt must not cut this short, for other threads will use the answer.
            let dump = Command::new("apt-config")
                .args(["dump", "--no-empty", "Acquire"])
                .output()
                .map(|output| output.stdout)
                .unwrap_or_default();
            // These describe that apt's own version and files, not the network.
            let local = [
                "IndexTargets",
                "CompressionTypes",
                "Changelogs",
                "Snapshots",
                "cdrom",
                "Languages",
                "Auto-Detect",
                "AutoDetect",
            ];
            let host = dump
                .to_str_lossy()
                .lines()
                .filter(|line| !local.iter().any(|word| line.contains(word)))
                .map(String::from)
                .collect::<Vec<_>>();
            host.into_iter()
                .chain(
                    self.given
                        .iter()
                        .map(|(name, value)| format!("{name} \"{value}\";")),
                )
                .collect()
        })
    }

    pub fn proxies(&self) -> Vec<(&'static str, String)> {
        let proxy = |scheme: &'static str| {
            let name = format!("Acquire::{scheme}::Proxy");
            let mut values = self
                .options()
                .iter()
                .filter_map(|line| line.split_once(' '))
                .filter(|(key, _)| key.eq_ignore_ascii_case(&name));
            Some((
                scheme,
                values.next_back()?.1.trim_matches(['"', ';']).to_owned(),
            ))
            .filter(|(_, address)| address.contains("://"))
        };
        ["http", "https"].into_iter().filter_map(proxy).collect()
    }
}
