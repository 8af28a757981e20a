//! Runs a test's projects on the native runtime, as any of the three kinds of user.

use std::cell::Cell;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::ROCSTACK;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum On {
    Docker,
    /// Natively, as whoever runs the tests.
    Native,
    /// Natively, as `nobody` with a range of ids.
    Subordinate,
    /// Natively, as `nobody` with no other id.
    OneUid,
}

pub const NATIVE: [On; 3] = [On::Native, On::Subordinate, On::OneUid];

thread_local! {
    static CURRENT: Cell<On> = const { Cell::new(On::Docker) };
}

impl On {
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// The projects that `work` makes keep this runtime.
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        let before = CURRENT.replace(self);
        let result = work();
        CURRENT.set(before);
        result
    }

    /// What `$ROCSTACK` is for the project in `root`.
    pub(super) fn program(self, root: &Path) -> PathBuf {
        let range = match self {
            Self::Docker | Self::Native => return ROCSTACK.into(),
            Self::Subordinate => "nobody:200000:65536\n",
            Self::OneUid => "",
        };
        std::fs::write(root.join("range"), range).unwrap();
        std::fs::write(root.join("rocstack"), "").unwrap();
        // The mounts are the script's own, so this machine's users stay as they are.
        let script = format!(
            r#"#!/bin/bash
            exec $([ $UID = 0 ] || echo sudo --preserve-env) unshare --mount bash -ec '
              mount --bind {root:?}/range /etc/subuid; mount --bind {root:?}/range /etc/subgid
              mount --bind {ROCSTACK:?} {root:?}/rocstack
              HOME={root:?} exec setpriv --reuid nobody --regid nogroup --groups 4401,4402 {root:?}/rocstack "$@"' bash "$@""#
        );
        let program = root.join("as-nobody");
        std::fs::write(&program, script).unwrap();
        for (path, mode) in [
            (&*program, 0o755),
            (root, 0o777),
            (&root.join("project"), 0o777),
        ] {
            std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
        }
        program
    }
}

/// Declares these tests of the calling module again, on the native runtime.
macro_rules! also_natively {
    ($($test:ident),+ $(,)?) => {
        mod natively {
            $(#[test]
            fn $test() {
                crate::support::runtimes::On::Native.run(super::$test);
            })+
        }
    };
}
pub(crate) use also_natively;
