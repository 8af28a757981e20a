//! The recipe as written. The doc comments here become the JSON Schema's descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::values::{List, Map, Text};
use super::written_bench::Bench;
use super::written_param::Param;

/// A rocstack recipe: a base, layers, the image made of them, and benches.
#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// The recipe format: 1.
    pub schema: Option<Text>,
    /// A recipe to inherit from. Params, layers, suites and `env` merge by name.
    pub extends: Option<Text>,
    /// Names the image. By default, the file's name.
    pub name: Option<Text>,
    /// Default values for `${{ name }}`, which `--set` overrides. A param with no default must be set.
    pub params: Option<Map<Option<Param>>>,
    /// Params with several values. Each combination is a variant, with an image of its own.
    pub matrix: Option<Map<List>>,
    /// The gfx targets that the recipe's ROCm and RCCL support. Other targets are refused before the build.
    pub gpu_support: Option<List>,
    /// The base of every layer. Required, unless it is inherited through `extends`.
    pub base: Option<Base>,
    pub layers: Option<Map<Layer>>,
    pub image: Option<Image>,
    pub bench: Option<Bench>,
}

/// The bottom of every file system. Give one key.
#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Base {
    /// A Debian suite, bootstrapped with mmdebstrap.
    pub debian: Option<Text>,
    /// An image reference. The image is pulled unless the engine has it.
    pub image: Option<Text>,
    /// A tar archive of a root file system.
    pub rootfs: Option<Text>,
}

/// A layer, in a recipe or in a file of its own.
#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Layer {
    /// In a layer file only: the recipe format.
    pub schema: Option<Text>,
    /// In a layer file only: the file's params. A param with no default must be set in `with`.
    pub params: Option<Map<Option<Param>>>,
    /// A layer file. Keys given here replace the file's, but `keep` adds to it.
    pub r#use: Option<Text>,
    /// Values for the params of the layer file.
    pub with: Option<Map<Text>>,
    /// The folder under /opt that holds all of this layer's files. A layer with no prefix is a system layer.
    pub prefix: Option<Text>,
    /// Layers that are present in the build and ship with this one.
    pub needs: Option<List>,
    /// Layers that are present in the build only.
    pub build_needs: Option<List>,
    /// Layers that ship with this one and are not in its build.
    pub run_needs: Option<List>,
    /// apt packages of a system layer.
    pub packages: Option<List>,
    /// apt packages for a prefix layer's build only.
    pub build_packages: Option<List>,
    /// Lines of a requirements file, such as `numpy>=2` or `-r requirements.txt`, to pin and install in the prefix.
    pub pip: Option<List>,
    /// More apt repositories, for this layer and the layers built on it.
    pub repositories: Option<Vec<Repository>>,
    /// Sources by name, each unpacked to /src/NAME. The build starts in the first.
    pub sources: Option<Map<Source>>,
    /// A script for `bash -euo pipefail`, with $PREFIX, $BUILD and $JOBS.
    pub run: Option<Text>,
    /// Variables that the script and pip get from rocstack's environment or `--secret`, and that are never stored.
    pub secrets: Option<List>,
    /// Globs of the files to ship. Licences ship too, and whatever a shipped file links to.
    pub keep: Option<List>,
    /// Variables exported to dependents and to the image.
    pub env: Option<Map<Text>>,
    /// Folders put in front of search paths, for dependents and the image.
    pub paths: Option<Map<List>>,
    /// Commands that must succeed, without GPUs, in any image that ships this layer.
    pub check: Option<List>,
    /// Gives the build the network, and marks the layer as unpinned.
    pub network: Option<Text>,
    /// `true` compiles C, C++ and HIP through ccache, and keeps the objects for later builds.
    pub ccache: Option<Text>,
}

#[skip_serializing_none]
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repository {
    /// The repository's URL. Without `url` and `key`, the suite is on the base's own mirror.
    pub url: Option<Text>,
    /// A suite, or `./` for a flat repository.
    pub suite: Text,
    /// The repository's components. By default, `main`.
    pub components: Option<List>,
    pub key: Option<Key>,
    /// `true` for a repository that is not signed, and so has no `key`.
    pub trusted: Option<Text>,
    /// An apt pin priority for all of the repository's packages.
    pub priority: Option<Text>,
}

/// The OpenPGP key that signs a repository.
#[skip_serializing_none]
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub url: List,
    pub sha256: Option<Text>,
}

/// A source. Give one of `path`, `url`, `git`, `debian`, `image` and `fetch`.
#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// A folder or file, relative to the file that names it.
    pub path: Option<Text>,
    /// A download, or a list of its mirrors. A tar archive is unpacked.
    pub url: Option<List>,
    /// The download's SHA-256. It may be left to the lock.
    pub sha256: Option<Text>,
    /// A git repository.
    pub git: Option<Text>,
    /// A full commit id, tag or branch. By default, HEAD.
    pub rev: Option<Text>,
    /// The only folders or files to take from the repository or image. They keep their paths.
    pub subdirs: Option<List>,
    pub submodules: Option<Text>,
    /// `false` gives the build the pointers of files in Git LFS, and not their content.
    pub lfs: Option<Text>,
    /// A Debian source package, as NAME or NAME/SUITE, whose upstream tarball is used.
    pub debian: Option<Text>,
    /// A container image whose files are the source.
    pub image: Option<Text>,
    /// A script, or `./FILE`, that runs with the network in an empty folder. What it leaves there is the source.
    pub fetch: Option<Text>,
    /// Variables that the `fetch` gets from rocstack's environment or `--secret`, and that are never stored.
    pub secrets: Option<List>,
    /// All that the `fetch` sees above the system layers: globs as SOURCE/PATH, and prefix layers. By default, everything.
    pub reads: Option<List>,
    /// Patch files or globs of them, applied in order as `git apply` does.
    pub patches: Option<List>,
}

#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Image {
    /// The base to ship on, if it is not the one to build on. The shipped system layers are made again on it.
    pub base: Option<Base>,
    /// The script of a last system layer, which sees all of the image.
    pub run: Option<Text>,
    /// The layers to ship, with all that they need. By default, the last layer of this and each extended recipe.
    pub layers: Option<List>,
    /// Globs of files to leave out of the image's prefix layers. Builds still see the files.
    pub exclude: Option<List>,
    pub env: Option<Map<Text>>,
    pub labels: Option<Map<Text>>,
    /// The entry point for `docker run`. Benches do not use it.
    pub entrypoint: Option<List>,
    /// The command for `docker run`. By default `bash`, if there is no entry point.
    pub cmd: Option<List>,
    /// The user for `docker run`: a name or a uid, optionally with `:GROUP`.
    pub user: Option<Text>,
    /// The working folder for `docker run`.
    pub workdir: Option<Text>,
    /// `true` writes a line for each layer, which `docker history` shows.
    pub history: Option<Text>,
    /// `true` ships Debian's own apt sources with a `debian` base, so that `apt-get install` works after `FROM`.
    pub apt_sources: Option<Text>,
}
