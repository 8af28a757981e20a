//! What `keep` ships of images that are described a file to a line.

use std::collections::BTreeSet;

use globset::{Glob, GlobBuilder, GlobSet};
use itertools::Itertools;

use super::account::{Decision, decide};
use super::links::Links;
use super::listing::{Kind, Listed, Listing};
use super::select::{LayerInput, select};
use crate::model::gfx::listed_in;
use crate::oci::EntryPath;
use crate::oci::image::Env;

/// A line is `PATH`, `PATH -> TARGET`, `PATH = FIRST_NAME`, or a path and then words such as `needs=liba.so`.
fn listing(lines: &str) -> Listing {
    let path = |text: &str| EntryPath::new(text).unwrap();
    let mut entries = Vec::new();
    let mut folders = BTreeSet::new();
    for line in lines.lines().filter(|line| !line.trim().is_empty()) {
        let words = line.split_whitespace().collect_vec();
        let kind = match words[1..] {
            [] => Kind::File(2 << 20),
            ["->", target] => Kind::Symlink(target.into()),
            ["=", first] => Kind::HardLink(path(first)),
            ["lists", folder] => Kind::LoaderConfig(vec![folder.to_owned()]),
            ["preloads", library] => Kind::Preloads(library.to_owned()),
            _ => Kind::Linked(2 << 20, Box::new(links(&words[1..]))),
        };
        folders.extend(path(words[0]).ancestors());
        entries.push(Listed(path(words[0]), kind));
    }
    entries.extend(
        folders
            .into_iter()
            .map(|folder| Listed(folder, Kind::Folder)),
    );
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    Listing(entries)
}

fn links(words: &[&str]) -> Links {
    let mut links = Links {
        machine: Some((62, true)),
        ..Links::default()
    };
    for word in words {
        match word.split_once('=').unwrap() {
            ("needs", name) => links.needed.push(name.into()),
            ("rpath", list) => links.rpath = Some(list.into()),
            ("runpath", list) => links.runpath = Some(list.into()),
            ("interpreter", path) => links.interpreters.push(path.into()),
            ("kpack", path) => links.kpacks.push(path.into()),
            ("bits", bits) => links.machine = Some((62, bits == "64")),
            _ => panic!("{word}"),
        }
    }
    links
}

fn globs(list: &str) -> Vec<Glob> {
    let glob = |text| GlobBuilder::new(text).literal_separator(true).build();
    list.split_whitespace().map(glob).try_collect().unwrap()
}

/// An image of the layers `below`, `layer` and `above`, of which `layer` has `keep`.
#[derive(Default)]
struct Image<'a> {
    below: &'a str,
    layer: &'a str,
    above: &'a str,
    keep: &'a str,
    exclude: &'a str,
    env: &'a [(&'a str, &'a str)],
    targets: &'a str,
}

impl Image<'_> {
    fn decision(&self) -> Decision {
        let listings = [self.below, self.layer, self.above].map(listing);
        let keep = globs(if self.keep.is_empty() {
            "/none"
        } else {
            self.keep
        });
        let exclude = &GlobSet::new(globs(self.exclude)).unwrap();
        let layers = [(0, &[][..]), (1, &keep), (2, &[])].map(|(index, keep)| LayerInput {
            listing: &listings[index],
            keep,
            exclude,
        });
        let env = self
            .env
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()));
        let selection = select(&layers, &Env::from_iter(env), &listed_in(self.targets));
        decide(&selection, 1, &listings[1])
    }

    /// The files and links that ship, less `/opt/r/`.
    fn shipped(&self) -> String {
        let (all, shipped) = (listing(self.layer), self.decision().shipped);
        let files = all
            .0
            .iter()
            .filter(|entry| entry.1 != Kind::Folder && shipped.contains(&entry.0));
        files
            .map(|entry| entry.0.to_string().replace("opt/r/", ""))
            .join(" ")
    }
}

#[test]
fn a_library_brings_its_chain_of_links_and_what_it_needs() {
    let image = Image {
        layer: "/opt/r/bin/compiler needs=libllvm.so
            /opt/r/lib/liba.so -> liba.so.1
            /opt/r/lib/liba.so.1 -> ../real/liba.so.1.0
            /opt/r/lib/libllvm.so
            /opt/r/lib/deps/libz.so.1 needs=liba.so.1
            /opt/r/real/liba.so.1.0 needs=libz.so.1 needs=libc.so.6 runpath=${ORIGIN}/deps
            /opt/r/real/deps/libz.so.1",
        above: "/opt/app/bin/app needs=liba.so.1",
        env: &[("LD_LIBRARY_PATH", "/opt/none:/opt/r/lib")],
        ..Image::default()
    };
    assert_eq!(
        image.shipped(),
        "lib/deps/libz.so.1 lib/liba.so.1 real/liba.so.1.0"
    );
    let trimming = image.decision().trimming;
    assert_eq!(
        trimming.largest_kept[0].why,
        "needed by /opt/r/real/liba.so.1.0, needed by /opt/app/bin/app"
    );
    assert_eq!(
        (trimming.files_left_out, trimming.bytes_left_out),
        (4, 6 << 20)
    );
    assert_eq!(trimming.largest_left_out[0].path, "/opt/r/bin/");
    assert_eq!(trimming.unmatched, ["/none"]);
}

#[test]
fn folders_are_searched_in_the_loaders_order() {
    let layer =
        "/opt/r/conf/liba.so\n/opt/r/env/liba.so\n/opt/r/own/liba.so\n/opt/r/x86/liba.so bits=32";
    let first = |program: &str, library_path| {
        let image = Image {
            below: "/etc/ld.so.conf.d/r.conf lists /opt/r/conf\n/usr/lib/liba.so",
            layer,
            above: &format!("/opt/app/app needs=liba.so {program}"),
            env: &[("LD_LIBRARY_PATH", library_path)],
            ..Image::default()
        };
        image.shipped()
    };
    assert_eq!(first("rpath=/opt/r/own", "/opt/r/env"), "own/liba.so");
    assert_eq!(first("runpath=/opt/r/own", "/opt/r/env"), "env/liba.so");
    assert_eq!(first("runpath=/opt/r/own", ""), "own/liba.so");
    assert_eq!(first("", "/opt/r/x86"), "conf/liba.so");
    assert_eq!(first("", "/usr/lib:/opt/r/env"), "");
}

#[test]
fn rpath_is_inherited_and_runpath_is_not() {
    let shipped = |program: &str, middle: &str| {
        let image = Image {
            layer: &format!(
                "/opt/r/env/libb.so\n/opt/r/own/libb.so\n/opt/r/own/liba.so needs=libb.so {middle}"
            ),
            above: &format!("/opt/app/app needs=liba.so {program}=$ORIGIN/../r/own"),
            env: &[("LD_LIBRARY_PATH", "/opt/r/env")],
            ..Image::default()
        };
        image.shipped()
    };
    assert_eq!(shipped("rpath", ""), "own/liba.so own/libb.so");
    assert_eq!(shipped("runpath", ""), "env/libb.so own/liba.so");
    assert_eq!(shipped("rpath", "runpath=/none"), "env/libb.so own/liba.so");
}

#[test]
fn a_plugin_gets_what_its_programs_rpath_has() {
    let image = Image {
        layer: "/opt/r/other/liba.so\n/opt/r/own/liba.so\n/opt/r/plugins/p.so needs=liba.so",
        above: "/opt/app/app rpath=/opt/r/own",
        keep: "/opt/r/plugins",
        ..Image::default()
    };
    assert_eq!(image.shipped(), "own/liba.so plugins/p.so");
}

#[test]
fn each_of_many_programs_gets_its_own_copy_of_an_inherited_library() {
    let line = |n| format!("/opt/r/{n}/libb.so\n");
    let program = |n| format!("/opt/app/{n} needs=liba.so rpath=/opt/r/{n}:/opt/r/lib\n");
    let image = Image {
        layer: &((0..50).map(line).join("")
            + "/opt/r/lib/liba.so needs=libb.so\n/opt/r/lib/libc.so"),
        above: &(0..50).map(program).join(""),
        ..Image::default()
    };
    assert_eq!(
        image.decision().trimming.paths_left_out,
        ["/opt/r/lib/libc.so"]
    );
}

#[test]
fn kernels_ship_for_the_recipes_targets() {
    let shipped = |targets| {
        let image = Image {
            layer: "/opt/r/.kpack/blas_lib_gfx942.kpack
                /opt/r/.kpack/rccl_lib_gfx9-4-generic.kpack
                /opt/r/.kpack/rccl_lib_gfx90a.kpack
                /opt/r/.kpack/rccl_lib_gfx942.kpack
                /opt/r/.kpack/rccl_lib_gfx942:xnack+.kpack
                /opt/r/lib/librccl.so kpack=../.kpack/rccl_lib_@GFXARCH@.kpack",
            keep: "**/librccl.so",
            targets,
            ..Image::default()
        };
        image
            .shipped()
            .replace(".kpack/rccl_lib_", "")
            .replace(".kpack", "")
    };
    assert_eq!(shipped("gfx90a"), "gfx90a lib/librccl.so");
    assert_eq!(
        shipped("gfx942"),
        "gfx9-4-generic gfx942 gfx942:xnack+ lib/librccl.so"
    );
    assert_eq!(
        shipped(""),
        "gfx9-4-generic gfx90a gfx942 gfx942:xnack+ lib/librccl.so"
    );
}

#[test]
fn what_the_loader_takes_unasked_ships() {
    let image = Image {
        below: "/etc/ld.so.preload preloads /opt/r/lib/libpre.so",
        layer: "/opt/r/lib/libpre.so\n/opt/r/lib/other/liba.so\n/opt/r/lib/tls/x86_64/liba.so",
        above: "/opt/app/app needs=liba.so",
        env: &[("LD_LIBRARY_PATH", "/opt/r/lib")],
        ..Image::default()
    };
    assert_eq!(image.shipped(), "lib/libpre.so lib/tls/x86_64/liba.so");
}

#[test]
fn interpreters_preloads_links_and_licences_ship() {
    let image = Image {
        layer: "/opt/r/bin/perl
            /opt/r/bin/python3 -> python3.13
            /opt/r/bin/python3.13 interpreter=/opt/r/lib/ld.so
            /opt/r/include/license.h
            /opt/r/lib/ld.so
            /opt/r/lib/libpre.so
            /opt/r/loop -> loop
            /opt/r/share/data
            /opt/r/share/doc/hip/LICENSE.md
            /opt/r/share/doc/hip/README.md
            /opt/r/share/doc/x/copyright
            /opt/r/share/licenses/z/text
            /opt/r/share/man/COPYING",
        above: "/opt/app/script interpreter=python3\n/opt/app/data -> /opt/r/share/data
            /opt/app/all -> /opt/r\n/opt/app/loop -> /opt/r/loop",
        exclude: "/opt/*/share/man",
        env: &[
            ("PATH", "/opt/r/bin"),
            ("LD_PRELOAD", "/opt/r/lib/libpre.so"),
        ],
        ..Image::default()
    };
    assert_eq!(
        image.shipped(),
        "bin/python3 bin/python3.13 lib/ld.so lib/libpre.so share/data share/doc/hip/LICENSE.md \
         share/doc/x/copyright share/licenses/z/text"
    );
}

#[test]
fn a_hard_link_ships_without_its_first_name() {
    let image = Image {
        layer: "/opt/r/a/first needs=libz.so runpath=$ORIGIN\n/opt/r/a/libz.so
            /opt/r/b/libz.so\n/opt/r/b/second = /opt/r/a/first",
        keep: "/opt/r/b/second",
        ..Image::default()
    };
    assert_eq!(image.shipped(), "b/libz.so b/second");
    assert_eq!(image.decision().holders.iter().join(""), "opt/r/a/first");
}

#[test]
fn a_system_layer_loses_only_what_is_under_opt() {
    let image = Image {
        below: "/opt/r/old\n/opt/r/replaced\n/opt/r/user needs=/opt/r/core/lib/libgone.so",
        layer: "/etc/alternatives/hipcc -> /opt/r/core/bin/hipcc
            /opt/r/.wh.user
            /opt/r/core/bin/hipcc
            /opt/r/core/lib/libgone.so
            /opt/r/core/lib/libhip.so
            /opt/r/core/lib/libhsa.so
            /opt/r/include -> core/include
            /opt/r/lib -> core/lib
            /opt/r/replaced
            /usr/bin/tool needs=libhip.so runpath=/opt/r/core/lib",
        keep: "/opt/r/lib/libhsa*",
        ..Image::default()
    };
    assert_eq!(
        image.shipped(),
        "etc/alternatives/hipcc .wh.user core/lib/libhip.so core/lib/libhsa.so lib replaced usr/bin/tool"
    );
}

#[test]
fn a_long_list_of_what_is_left_out_has_folders_and_libraries() {
    let headers = (0..4000)
        .map(|n| format!("/opt/r/include/{n}.h\n"))
        .join("");
    let image = Image {
        layer: &(headers + "/opt/r/llvm/lib/libomp.so\n/opt/r/version"),
        ..Image::default()
    };
    assert_eq!(
        image.decision().trimming.paths_left_out,
        [
            "/opt/r/include/",
            "/opt/r/llvm/",
            "/opt/r/llvm/lib/libomp.so",
            "/opt/r/version"
        ]
    );
}
