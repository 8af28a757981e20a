//! The prefix layers as plain folders, for sites that run on bare metal from a shared file system.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::error::{Context, Error, Result};
use crate::image::{Image, LayerSource};
use crate::model::Prefix;
use crate::oci::image::Env;
use crate::session::Session;
use crate::store::Staging;
use crate::text::{shell_words, some_of};

/// What a recipe says of one of the image's layers.
pub struct ExportedLayer<'a> {
    pub prefix: Option<&'a Prefix>,
    pub packages: &'a [String],
    pub env: &'a Env,
    /// The folders that the layer adds to each search path.
    pub paths: &'a BTreeMap<String, Vec<String>>,
}

/// Refuses what cannot be exported, before anything is built.
pub fn check_export(layers: &[ExportedLayer<'_>], folder: &Path) -> Result<()> {
    if layers.iter().all(|layer| layer.prefix.is_none()) {
        return Err(Error::input("the image has no prefix layer to export"));
    }
    if folder.read_dir().is_ok_and(|mut all| all.next().is_some()) {
        return Err(Error::input(format!("{} is not empty", folder.display()))
            .help("jobs may be running from it: export to a new folder"));
    }
    Ok(())
}

/// Unpacks each prefix under `folder`, and writes `env.sh` beside them.
pub fn export_prefixes(
    session: &Session,
    image: &Image,
    source: &dyn LayerSource,
    layers: &[ExportedLayer<'_>],
    folder: &Path,
) -> Result<()> {
    let prefixes = layers.iter().filter_map(|layer| layer.prefix).collect_vec();
    let folder = std::path::absolute(folder)?;
    let parent = folder.parent().unwrap_or(&folder);
    fs_err::create_dir_all(parent)?;
    let staging = Staging::new(parent)?;
    fs_err::create_dir(staging.path())?;
    let task = session.events.task("export");
    let blobs = &session.store.blobs;
    for layer in &image.stack.layers {
        let (Some(_), Some(diff_id)) = (&layer.prefix, &layer.shipped) else {
            continue;
        };
        let blob = source.fetch(diff_id)?;
        let doing = format!("unpacking {}", layer.name);
        task.transfer(&doing, Some(blob.size));
        let unpacked = unpack(task.meter(blobs.read(&blob)?), &staging.path(), &prefixes);
        blobs.check_on_error(&blob, unpacked).context(doing)?;
    }
    fs_err::write(staging.path().join("env.sh"), script(layers, &prefixes))?;
    staging.commit(&folder)?;
    task.done(format_args!("source {}", folder.join("env.sh").display()));
    let packages: Vec<&String> = layers.iter().flat_map(|layer| layer.packages).collect();
    if !packages.is_empty() {
        session.events.note(format_args!(
            "the hosts must provide the system layers themselves: {}",
            some_of(&packages, 20)
        ));
    }
    Ok(())
}

fn unpack(layer: impl std::io::Read, root: &Path, prefixes: &[&Prefix]) -> Result<()> {
    let mut archive = tar::Archive::new(std::io::BufReader::new(layer));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let (kind, place) = (entry.header().entry_type(), root.join(&path));
        if kind.is_character_special() || kind.is_block_special() {
            let path = path.display();
            let error = Error::input(format!("/{path} is a device, which a folder cannot take"));
            return Err(error.help("leave it out with `image.exclude`"));
        }
        if !entry.unpack_in(root)? {
            continue;
        }
        let mode = entry.header().mode()? & 0o777;
        if kind.is_dir() {
            // A folder must stay writable until its contents are in it.
            fs_err::set_permissions(place, PermissionsExt::from_mode(mode | 0o700))?;
        } else if kind.is_fifo() {
            // The tar crate unpacks a pipe as an empty file.
            fs_err::remove_file(&place)?;
            mkfifoat(CWD, &place, Mode::from_raw_mode(mode)).map_err(std::io::Error::from)?;
        } else if kind.is_symlink()
            && let Some(target) = entry.link_name()?
            && let Ok(target) = target.strip_prefix("/")
            && is_in_a_prefix(target, prefixes)
        {
            // An absolute link into a prefix has to follow it to its new place.
            let to_root: PathBuf = path.components().skip(1).map(|_| "..").collect();
            fs_err::remove_file(&place)?;
            fs_err::os::unix::fs::symlink(to_root.join(target), &place)?;
        }
    }
    Ok(std::io::copy(&mut archive.into_inner(), &mut std::io::sink()).map(drop)?)
}

/// `path` is relative to the root.
fn is_in_a_prefix(path: &Path, prefixes: &[&Prefix]) -> bool {
    let mut folders = prefixes.iter().map(|prefix| prefix.path().as_path());
    folders.any(|folder| path.starts_with(folder))
}

/// `value` as a shell word, with each path into a prefix led to its new place.
fn moved(value: &str, prefixes: &[&Prefix]) -> String {
    let is_separator = |c: char| c.is_whitespace() || ":,;='\"".contains(c);
    let mut word = String::new();
    let mut written = 0;
    for (at, _) in value.match_indices("/opt/") {
        let path = value[at..].split(is_separator).next().unwrap_or_default();
        // Before a path there may be an option such as -I, or the slashes of file://, but no other path.
        let lead = value[..at].rsplit(is_separator).next().unwrap_or_default();
        let starts_a_path =
            lead.chars().all(|c| c == '/') || lead.starts_with('-') && !lead.contains('/');
        if starts_a_path && is_in_a_prefix(Path::new(path.trim_start_matches('/')), prefixes) {
            if at > written {
                word += &shell_words([&value[written..at]]);
            }
            word += "\"$ROCSTACK_ROOT\"";
            written = at;
        }
    }
    word + &shell_words([&value[written..]])
}

fn script(layers: &[ExportedLayer<'_>], prefixes: &[&Prefix]) -> String {
    let word = |value: &str| moved(value, prefixes);
    let mut lines = vec![
        "# Source this in bash or zsh. The folder can be moved.".to_owned(),
        r#"ROCSTACK_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]:-$0}")" && pwd)"#.to_owned(),
        r#"export ROCM_PATH="${ROCM_PATH:-/opt/rocm}""#.to_owned(),
    ];
    for layer in layers {
        for (name, value) in layer.env {
            lines.push(format!("export {name}={}", word(value)));
        }
        for (name, folders) in layer.paths {
            if !folders.is_empty() {
                let added = folders.iter().map(|folder| word(folder)).join(":");
                lines.push(format!(r#"export {name}={added}"${{{name}:+:${name}}}""#));
            }
        }
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_into_a_prefix_is_moved_wherever_it_stands() {
        let prefix = "/opt/a".parse().unwrap();
        let moved = |value| {
            super::moved(value, &[&prefix])
                .replace("\"$ROCSTACK_ROOT\"", "@")
                .replace('\'', "")
        };
        assert_eq!(
            moved("-I/opt/a/include -Wl,-rpath=/opt/a:/opt/a/lib"),
            "-I@/opt/a/include -Wl,-rpath=@/opt/a:@/opt/a/lib"
        );
        assert_eq!(moved("file:///opt/a/opt/a"), "file://@/opt/a/opt/a");
        for kept in ["/opt/ab", "/usr/opt/a", "x/opt/a", "/opt/b:/opt", ""] {
            assert_eq!(moved(kept), kept);
        }
    }
}
