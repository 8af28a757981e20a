//! A Debian base, with mmdebstrap: once to learn its packages, and once to install exactly those.
//!
//! The second run installs from a private repository of the pinned files. One run against the mirror could not honour
//! a lock.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use super::listing;
use crate::error::{Context, Error, Kind, Result};
use crate::event::{Phase, Task};
use crate::format::lock::PackagesPin;
use crate::image;
use crate::oci::{Blob, EPOCH};
use crate::packages::AptSettings;
use crate::rt::process::{output, output_of_group};
use crate::rt::{self, lock};
use crate::store::Store;

/// The public keys that sign Debian 12 and later, from the package debian-archive-keyring. A machine that is
/// older than a suite lacks its keys.
const DEBIAN_KEYS: &[u8] = include_bytes!("debian-keys.gpg");

const OWN_KEYS: &str = "rocstack-debian.gpg";

/// Adds [`DEBIAN_KEYS`] wherever mmdebstrap has named this machine's own Debian keyring.
const ADD_KEYS: &str = r#"sed -i "s|signed-by=\"\{0,1\}\(/usr/share/keyrings/debian-archive-[a-z-]*\.[a-z]*\)\"\{0,1\}|signed-by=\1,$ROCSTACK_KEYS|" "$1/etc/apt/sources.list""#;

/// A folder of Debian's keys and this machine's. apt warns of a single file, and an older mmdebstrap takes
/// any warning for a failure.
fn key_folder() -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    fs_err::set_permissions(folder.path(), PermissionsExt::from_mode(0o755))?;
    let own = folder.path().join(OWN_KEYS);
    fs_err::write(&own, DEBIAN_KEYS)?;
    fs_err::set_permissions(own, PermissionsExt::from_mode(0o644))?;
    let trusted = std::fs::read_dir("/etc/apt/trusted.gpg.d");
    for key in trusted.into_iter().flatten().flatten() {
        fs_err::os::unix::fs::symlink(key.path(), folder.path().join(key.file_name()))?;
    }
    Ok(folder)
}

/// Runs `script` with an apt that mmdebstrap has set up for `suite`. Nothing is installed.
fn with_apt(suite: &str, mirrors: &[String], options: &[String], script: &str) -> Result<String> {
    let mut command = Command::new("mmdebstrap");
    let answer = tempfile::NamedTempFile::new()?;
    command.env("ROCSTACK_ANSWER", answer.path());
    let keys = key_folder()?;
    command
        .env("ROCSTACK_KEYS", keys.path().join(OWN_KEYS))
        .arg(format!("--keyring={}", keys.path().display()));
    command.args([
        "--variant=extract",
        "--mode=chrootless",
        "--skip=update",
        "--skip=check/chrootless",
    ]);
    command.args(options.iter().map(|option| format!("--aptopt={option}")));
    command.arg(format!(
        "--setup-hook=export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG; ({script}) >\"$ROCSTACK_ANSWER\""
    ));
    output_of_group(command.args(["--", suite, "/dev/null"]).args(mirrors))?;
    Ok(fs_err::read_to_string(answer.path())?)
}

/// The `sources.list` that mmdebstrap would give `suite`, which is how rocstack knows a default mirror.
pub fn default_sources(suite: &str) -> Result<Vec<String>> {
    // The answers are kept by suite, for asking takes mmdebstrap half a second.
    static KNOWN: Mutex<BTreeMap<String, Vec<String>>> = Mutex::new(BTreeMap::new());
    let mut known = lock(&KNOWN);
    if let Some(lines) = known.get(suite) {
        return Ok(lines.clone());
    }
    let listing = with_apt(suite, &[], &[], r#"cat "$1/etc/apt/sources.list""#)?;
    let lines = listing.lines().filter(|line| line.starts_with("deb "));
    let lines: Vec<String> = lines.map(String::from).collect();
    known.insert(suite.to_owned(), lines.clone());
    Ok(lines)
}

/// The URL of Debian's main archive, with no slash at its end.
fn default_archive(suite: &str) -> Result<String> {
    let sources = default_sources(suite)?;
    let url = sources
        .iter()
        .flat_map(|line| line.split(' '))
        .find(|word| word.starts_with("http"));
    let url =
        url.ok_or_else(|| Error::environment(format!("mmdebstrap knows no mirror of {suite}")))?;
    Ok(url.trim_end_matches('/').to_owned())
}

/// The suite's sources in apt's newer format. Only the URL is mmdebstrap's, for the rest differs between its versions.
pub fn sources_to_ship(suite: &str) -> Result<String> {
    let url = default_archive(suite)?;
    let stanza = |url: &str, suites: &str| {
        format!("Types: deb\nURIs: {url}\nSuites: {suites}\nComponents: main\n")
    };
    if ["sid", "unstable"].contains(&suite) {
        return Ok(stanza(&url, suite));
    }
    let security = stanza(&format!("{url}-security"), &format!("{suite}-security"));
    Ok(format!(
        "{}\n{security}",
        stanza(&url, &format!("{suite} {suite}-updates"))
    ))
}

/// Debian's main and security archives as they were at `time`. The snapshots are in the domain of its default mirror.
pub fn snapshot_urls(suite: &str, time: jiff::Timestamp) -> Option<[String; 2]> {
    let url = reqwest::Url::parse(&default_archive(suite).ok()?).ok()?;
    let (_, domain) = url.host_str()?.split_once('.')?;
    let time = time.strftime("%Y%m%dT%H%M%SZ");
    Some(
        ["debian", "debian-security"]
            .map(|archive| format!("https://snapshot.{domain}/archive/{archive}/{time}")),
    )
}

/// The packages of mmdebstrap's `minbase` variant today.
pub fn resolve(settings: &AptSettings, suite: &str, task: &Task) -> Result<PackagesPin> {
    task.phase(Phase::Resolving, format_args!("resolving Debian {suite}"));
    let script = "apt-get update -q --error-on=any >&2 && apt-get indextargets --format 'root $(REPO_URI)' && \
                  grep -h '^Date: ' \"$1\"/var/lib/apt/lists/*Release && \
                  apt-get install -qq --print-uris -o Acquire::ForceHash=SHA256 '?essential' '?priority(required)' apt";
    let script = format!("{ADD_KEYS} && {script}");
    let listing = with_apt(suite, &settings.mirrors, settings.options(), &script)
        .context(format_args!("resolving Debian {suite}"))?;
    let packages = listing::parse_listing(&listing)?;
    if packages.is_empty() {
        let message = format!("apt lists no package in Debian {suite}");
        return Err(Error::environment(message));
    }
    Ok(PackagesPin {
        builds: Vec::new(),
        packages,
        covers_scripts: false,
        listed: listing::date_in(&listing),
    })
}

/// Copies packages into `folder` with an index, readable by every user. Returns their names.
fn write_repository(store: &Store, blobs: &[Blob], folder: &Path) -> Result<Vec<String>> {
    let create = |name: &str| -> io::Result<_> {
        let file = fs_err::File::create(folder.join(name))?;
        file.set_permissions(PermissionsExt::from_mode(0o644))?;
        Ok(file)
    };
    fs_err::set_permissions(folder, PermissionsExt::from_mode(0o755))?;
    let all_fields = rt::parallel(blobs, 4, |blob| {
        let name = format!("{}.deb", blob.digest.hex());
        io::copy(&mut store.blobs.read(blob)?, &mut create(&name)?)?;
        let mut command = Command::new("dpkg-deb");
        output(command.arg("--field").arg(folder.join(name)))
    })?;
    let mut index = create("Packages")?;
    let mut names = Vec::new();
    for (blob, fields) in blobs.iter().zip(all_fields) {
        let text = String::from_utf8_lossy(&fields);
        let name = text.lines().find_map(|line| line.strip_prefix("Package: "));
        names.extend(name.map(String::from));
        let (hex, size) = (blob.digest.hex(), blob.size);
        let place = format!("Filename: ./{hex}.deb\nSize: {size}\nSHA256: {hex}\n\n");
        index.write_all(&[&fields, place.as_bytes()].concat())?;
    }
    Ok(names)
}

/// Installs the packages from a private repository that holds nothing else.
pub fn install(store: &Store, blobs: &[Blob], task: &Task) -> Result<Blob> {
    task.phase(Phase::Running, "bootstrapping with mmdebstrap");
    // The repository is not in the store: without root, mmdebstrap reads it as another user.
    let is_old = output(Command::new("mmdebstrap").arg("--version"))?.starts_with(b"mmdebstrap 0.");
    let parent = if is_old {
        "/tmp".into()
    } else {
        std::env::temp_dir()
    };
    let folder = tempfile::Builder::new()
        .prefix("rocstack-")
        .tempdir_in(parent)?;
    let names = write_repository(store, blobs, folder.path())?;
    let repository = folder.path().display();

    task.detail("installing");
    let archive = folder.path().join("root.tar");
    let mut command = Command::new("sh");
    command.args(["-c", r#"umask 022 && exec mmdebstrap "$@""#, "sh"]);
    command.args(["--variant=essential", "--format=tar"]);
    command.args(names.iter().map(|name| format!("--include={name}")));
    if is_old {
        // An old mmdebstrap may run apt inside the new root, which then needs the repository. It empties /tmp at the
        // end.
        command.arg(format!("--essential-hook=copy-in {repository} /tmp"));
    }
    command.args(["--", ""]).arg(&archive);
    command.arg(format!("deb [trusted=yes] copy://{repository} ./"));
    command.env_clear();
    for name in ["PATH", "TMPDIR", "HOME", "USER"] {
        command.envs(std::env::var_os(name).map(|value| (name, value)));
    }
    command
        .env("SOURCE_DATE_EPOCH", EPOCH.to_string())
        // The first two are dpkg's defaults. The files go into an archive, so none has to be synced.
        .env("DPKG_FORCE", "security-mac,downgrade,unsafe-io")
        .env("TZ", "UTC")
        .env("LC_ALL", "C.UTF-8");
    output_of_group(&mut command)
        .map_err(|error| error.blame(Kind::Environment))
        .context("bootstrapping the base")?;

    // These files name the private repository, or are copied from this machine, or depend on its dpkg and mmdebstrap.
    let of_this_machine = [
        "etc/apt/sources.list",
        "etc/hostname",
        "etc/resolv.conf",
        "var/lib/dpkg/arch",
        "var/lib/dpkg/available",
        "var/lib/dpkg/cmethopt",
        "var/cache/debconf/tmp.ci",
    ];
    let unwanted = |path: &crate::oci::EntryPath| {
        crate::packages::is_apt_litter(path)
            || path.parent().is_within("dev")
            || of_this_machine.iter().any(|file| path.is_within(file))
    };
    task.detail("writing the layer");
    let spool = image::root_file_system(store, fs_err::File::open(archive)?, unwanted)?;
    store.blobs.put(|out| spool.write(out))
}
