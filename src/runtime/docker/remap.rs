//! Engines with `userns-remap`, on which a container's users are other ids of the host.

use bollard::models::ContainerCreateBody;

use crate::oci::tar::Entry;
use crate::runtime::{ContainerSpec, Network};

/// The host's uid and gid of a container's root.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Remap(u64, u64);

impl Remap {
    /// The API tells the ids only by the name of the engine's folder, which ends in `UID.GID`.
    pub fn of(security_options: &[String], folder: &str) -> Option<Self> {
        security_options
            .iter()
            .find(|option| option.ends_with("userns"))?;
        let (uid, gid) = folder.rsplit('/').next()?.split_once('.')?;
        Some(Self(uid.parse().ok()?, gid.parse().ok()?))
    }

    /// An archive of a container's files has the host's ids.
    pub fn undo(self, entry: Entry) -> Entry {
        Entry {
            uid: entry.uid.checked_sub(self.0).unwrap_or(entry.uid),
            gid: entry.gid.checked_sub(self.1).unwrap_or(entry.gid),
            ..entry
        }
    }

    /// A remapped container cannot have the host's network, and a bench needs its user's own mounts and devices too.
    /// A build must see the true owners, so it stays remapped and takes the engine's network.
    pub fn adapt(spec: &ContainerSpec, request: &mut ContainerCreateBody) {
        let config = request.host_config.get_or_insert_default();
        let has_host_network = spec.network == Network::Host;
        if has_host_network && spec.needs_every_id {
            config.network_mode = None;
        } else if has_host_network || spec.runs_as_caller || spec.is_admin {
            config.userns_mode = Some("host".to_owned());
        }
    }
}
