//! PCIe Access Control Services. Where they are on, traffic between a GPU and an adapter goes round by the CPU,
//! which is slow and can be refused.

use super::HostFiles;
use super::files::PCI_CONFIGS;

#[derive(Debug, PartialEq)]
pub enum Acs {
    Off,
    /// ACS is on for the bridges with these addresses.
    On(Vec<String>),
    /// Only root may read that part of a bridge's configuration.
    Unreadable,
}

pub fn acs(files: &HostFiles) -> Acs {
    /// How much of a device's configuration anyone may read.
    const PUBLIC_BYTES: usize = 64;
    let mut redirecting = Vec::new();
    for (address, text) in files.matching(PCI_CONFIGS) {
        let config = hex::decode(text.replace([' ', '\n'], "")).unwrap_or_default();
        // The class and subclass of a PCI bridge.
        if config.get(0x0a..0x0c) != Some(&[0x04, 0x06]) {
            continue;
        }
        if config.len() <= PUBLIC_BYTES {
            return Acs::Unreadable;
        }
        if redirects(&config) {
            redirecting.push(address.to_owned());
        }
    }
    if redirecting.is_empty() {
        Acs::Off
    } else {
        Acs::On(redirecting)
    }
}

/// Walks the extended capabilities to the ACS capability, and looks at its control register.
fn redirects(config: &[u8]) -> bool {
    const FIRST_CAPABILITY: usize = 0x100;
    const ACS: u16 = 0x000d;
    const REDIRECT_REQUESTS_OR_COMPLETIONS: u16 = 0b1100;
    let word = |at: usize| Some(u16::from_le_bytes(config.get(at..at + 2)?.try_into().ok()?));
    let next = |at: &usize| {
        word(at + 2)
            .map(|word| usize::from(word >> 4))
            .filter(|next| *next >= FIRST_CAPABILITY)
    };
    // A damaged list could go round for ever.
    let mut capabilities = std::iter::successors(Some(FIRST_CAPABILITY), next).take(512);
    let control = capabilities
        .find(|at| word(*at) == Some(ACS))
        .and_then(|at| word(at + 6));
    control.is_some_and(|control| control & REDIRECT_REQUESTS_OR_COMPLETIONS != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_bridge(control: u8, readable: usize) -> Acs {
        let mut config = [0; 4096];
        config[0x0a..0x0c].copy_from_slice(&[0x04, 0x06]);
        config[0x100..0x104].copy_from_slice(&[0x01, 0x00, 0x01, 0x14]);
        config[0x140..0x148].copy_from_slice(&[0x0d, 0x00, 0x01, 0x00, 0x1f, 0x00, control, 0x00]);
        let mut files = HostFiles::default();
        files.texts.insert(
            PCI_CONFIGS.replace('*', "0000:01:00.0"),
            hex::encode(&config[..readable]),
        );
        acs(&files)
    }

    #[test]
    fn acs_is_on_if_a_bridge_redirects() {
        assert_eq!(
            with_bridge(0x1d, 4096),
            Acs::On(vec!["0000:01:00.0".into()])
        );
        assert_eq!(with_bridge(0, 4096), Acs::Off);
        assert_eq!(with_bridge(0x1d, 64), Acs::Unreadable);
    }
}
