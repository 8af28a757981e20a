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
            // These options describe that apt's own version and files, not the network.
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
            let dump = dump.to_str_lossy();
            let mut lines: Vec<String> = dump.lines().map(String::from).collect();
            lines.retain(|line| !local.iter().any(|word| line.contains(word)));
            for (name, value) in &self.given {
                lines.push(format!("{name} \"{value}\";"));
            }
            lines
        })
    }

    /// The proxy that apt would use for each URL scheme. The last setting counts.
    pub fn proxies(&self) -> Vec<(&'static str, String)> {
        let proxy = |scheme: &'static str| {
            let name = format!("Acquire::{scheme}::Proxy");
            let mut options = self.options().iter().flat_map(|line| line.split_once(' '));
            let (_, value) = options.rfind(|(key, _)| key.eq_ignore_ascii_case(&name))?;
            let address = value.trim_matches(['"', ';']);
            address
                .contains("://")
                .then(|| (scheme, address.to_owned()))
        };
        ["http", "https"].into_iter().filter_map(proxy).collect()
    }
}
