//! The prefix layers as plain folders, for sites that run on bare metal from a shared file system.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::{Context, Error, Result};
use crate::image::{Image, LayerSource};
use crate::model::Prefix;
use crate::recipe::Layer;
use crate::session::Session;
use crate::store::Staging;
use crate::text::{shell_words, some_of};

/// Refuses what cannot be exported, before anything is built. `layers` are the image's, as the recipe has them.
pub fn check_export(layers: &[&Layer], folder: &Path) -> Result<()> {
    if layers.iter().all(|layer| layer.prefix.is_none()) {
        return Err(Error::input("the image has no prefix layer to export"));
    }
    if folder
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
    {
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
    layers: &[&Layer],
    folder: &Path,
) -> Result<()> {
    let prefixes: Vec<&Prefix> = layers
        .iter()
        .filter_map(|layer| layer.prefix.as_ref())
        .collect();
    let folder = std::path::absolute(folder)?;
    let parent = folder.parent().unwrap_or(&folder);
    fs_err::create_dir_all(parent)?;
    let staging = Staging::new(parent)?;
    fs_err::create_dir(staging.path())?;
    let task = session.events.task("export");
    for layer in image
        .stack
        .layers
        .iter()
        .filter(|layer| layer.prefix.is_some())
    {
        let Some(diff_id) = &layer.shipped else {
            continue;
        };
        let blobs = &session.store.blobs;
        let blob = source.fetch(diff_id)?;
        task.transfer(format_args!("unpacking {}", layer.name), Some(blob.size));
        blobs
            .suspecting(
                &blob,
                unpack(task.meter(blobs.read(&blob)?), &staging.path(), &prefixes),
            )
            .context(format_args!("unpacking {}", layer.name))?;
    }
    fs_err::write(staging.path().join("env.sh"), script(layers, &prefixes))?;
    staging.commit(&folder)?;
    task.done(format_args!("source {}", folder.join("env.sh").display()));
    let packages: Vec<&String> = layers.iter().flat_map(|layer| &layer.packages).collect();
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
        // A folder must stay writable until its contents are in it.
        if entry.header().entry_type().is_dir() {
            entry.unpack_in(root)?;
            fs_err::set_permissions(
                root.join(&path),
                PermissionsExt::from_mode(entry.header().mode()? & 0o777 | 0o700),
            )?;
            continue;
        }
        let kind = entry.header().entry_type();
        if kind.is_character_special() || kind.is_block_special() {
            return Err(Error::input(format!(
                "/{} is a device, which a folder cannot take",
                path.display()
            ))
            .help("leave it out with `image.exclude`"));
        }
        // The tar crate unpacks a pipe as an empty file.
        if kind.is_fifo() && entry.unpack_in(root)? {
            let mode = rustix::fs::Mode::from_raw_mode(entry.header().mode()? & 0o777);
            fs_err::remove_file(root.join(&path))?;
            rustix::fs::mkfifoat(rustix::fs::CWD, root.join(&path), mode)
                .map_err(std::io::Error::from)?;
            continue;
        }
        let target = entry
            .link_name_bytes()
            .filter(|_| entry.header().entry_type().is_symlink())
            .map(|target| PathBuf::from(std::ffi::OsStr::from_bytes(&target)));
        let moved = target
            .as_ref()
            .and_then(|target| target.strip_prefix("/").ok())
            .filter(|target| {
                prefixes
                    .iter()
                    .any(|prefix| target.starts_with(prefix.path().as_path()))
            });
        if entry.unpack_in(root)?
            && let Some(target) = moved
        {
            // An absolute link into a prefix has to follow it to its new place.
            fs_err::remove_file(root.join(&path))?;
            fs_err::os::unix::fs::symlink(
                path.components()
                    .skip(1)
                    .map(|_| Path::new(".."))
                    .collect::<PathBuf>()
                    .join(target),
                root.join(&path),
            )?;
        }
    }
    Ok(std::io::copy(&mut archive.into_inner(), &mut std::io::sink()).map(drop)?)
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
        if starts_a_path
            && prefixes
                .iter()
                .any(|prefix| Path::new(path).starts_with(prefix.to_string()))
        {
            if at > written {
                word += &shell_words([&value[written..at]]);
            }
            word += "\"$ROCSTACK_ROOT\"";
            written = at;
        }
    }
    word + &shell_words([&value[written..]])
}

fn script(layers: &[&Layer], prefixes: &[&Prefix]) -> String {
    let word = |value: &str| moved(value, prefixes);
    let mut lines = vec![
        "# Source this in bash or zsh. The folder can be moved.".to_owned(),
        r#"ROCSTACK_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]:-$0}")" && pwd)"#.to_owned(),
        r#"export ROCM_PATH="${ROCM_PATH:-/opt/rocm}""#.to_owned(),
    ];
    for layer in layers {
        lines.extend(
            layer
                .env
                .iter()
                .map(|(name, value)| format!("export {name}={}", word(value))),
        );
        for (name, folders) in layer
            .paths
            .iter()
            .filter(|(_, folders)| !folders.is_empty())
        {
            lines.push(format!(
                r#"export {name}={}"${{{name}:+:${name}}}""#,
                folders.iter().map(|folder| word(folder)).join(":")
            ));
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
