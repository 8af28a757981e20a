//! Makes a helper the root of a user namespace, with mounts of its own.

use std::io::Write;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{self, Signal, getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::{Chore, Layout, Request};
use crate::error::{Error, Result};
use crate::runtime::native::ids::{Ids, Range};

pub fn enter(request: &Request) -> Result<()> {
    let Request {
        ids, folder, chore, ..
    } = request;
    match chore {
        Chore::Exec if *ids != Ids::Root => {
            let first = fs_err::read_to_string(folder.join("pid"))?;
            let namespace = fs_err::File::open(format!("/proc/{}/ns/user", first.trim()))?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))
                .map_err(std::io::Error::from)?;
        }
        Chore::Start => become_root(*ids, Layout::read(folder)?.keeps_groups)?,
        _ => become_root(*ids, false)?,
    }
    unshare(UnshareFlags::NEWNS)?;
    let flags = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    mount_change("/", flags).map_err(|errno| forbidden(errno.into()))?;
    // A change of namespace would clear this setting.
    process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(std::io::Error::from)?;
    if std::os::unix::process::parent_id() != request.parent {
        return Err(Error::interrupted());
    }
    Ok(())
}

/// A container that `keeps_groups` may not set its groups, so that the OCI runtime leaves it the caller's. Those are
/// what open a GPU's nodes.
fn become_root(ids: Ids, keeps_groups: bool) -> Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let write = |file: &str, text: &str| {
        std::fs::write(format!("/proc/self/{file}"), text).map_err(forbidden)
    };
    match ids {
        Ids::Root => {}
        Ids::One => {
            unshare(UnshareFlags::NEWUSER)?;
            write("setgroups", "deny")?;
            write("uid_map", &format!("0 {uid} 1"))?;
            write("gid_map", &format!("0 {gid} 1"))?;
        }
        Ids::Subordinate { uids, gids } => {
            // Only a process that stays outside the namespace can give it a range.
            let map =
                |own: u32, Range { first, count }| format!("$PPID 0 {own} 1 1 {first} {count}");
            let script = format!(
                "read -r _ && newuidmap {} && newgidmap {}",
                map(uid, uids),
                map(gid, gids)
            );
            let mut mapper = Command::new("sh");
            mapper.args(["-c", &script]).stdin(Stdio::piped());
            let mut mapper = mapper
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()?;
            unshare(UnshareFlags::NEWUSER)?;
            if keeps_groups {
                write("setgroups", "deny")?;
            }
            if let Some(mut go) = mapper.stdin.take() {
                go.write_all(b"\n")?;
            }
            let mapped = mapper.wait_with_output()?;
            if !mapped.status.success() {
                let why = String::from_utf8_lossy(&mapped.stderr);
                let message = format!("cannot use this user's subordinate ids: {}", why.trim());
                return Err(Error::environment(message)
                    .help("correct /etc/subuid and /etc/subgid, or take newuidmap out of PATH to work with one uid"));
            }
        }
    }
    Ok(())
}

#[expect(deprecated, reason = "it is unsound only with the flag FILES")]
fn unshare(flags: UnshareFlags) -> Result<()> {
    rustix::thread::unshare(flags).map_err(|errno| forbidden(errno.into()))
}

fn forbidden(error: std::io::Error) -> Error {
    let is = |setting: &str, value: &str| {
        std::fs::read_to_string(format!("/proc/sys/{setting}"))
            .is_ok_and(|text| text.trim() == value)
    };
    let remedy = if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts them: have root run `sysctl kernel.apparmor_restrict_unprivileged_userns=0`, or give \
         rocstack a profile that allows `userns`"
    } else if is("user/max_user_namespaces", "0") {
        "have root run `sysctl user.max_user_namespaces=10000`"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "have root run `sysctl kernel.unprivileged_userns_clone=1`"
    } else {
        "a container or a sandbox around rocstack may forbid them: run it outside that, or use --runtime docker"
    };
    let message = format!(
        "this machine forbids the user and mount namespaces that the native runtime needs: {error}"
    );
    Error::environment(message).help(remedy)
}
