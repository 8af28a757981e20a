//! Runs a node's processes through Apptainer. Each is a container of its own.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use itertools::Itertools;

use super::step::JobNode;
use crate::error::{Error, Result};
use crate::format::output::HealthCheck;
use crate::image::sandbox_folder;
use crate::model::host::Gpu;
use crate::oci::image::{Env, ImageConfig};
use crate::rt::process;
use crate::runtime::{Bind, ContainerSpec};
use crate::store::Store;
use crate::text::shell_words;

/// The file with the container's variables. In an argv, the node's other users could read them.
const ENV_FILE: &str = "/rocstack/env";

/// Apptainer, or else SingularityCE, which takes the same arguments.
pub fn program() -> &'static str {
    if process::find("apptainer").is_none() && process::find("singularity").is_some() {
        return "singularity";
    }
    "apptainer"
}

/// The argv from `apptainer` up to a command. `folder` holds the container's `/rocstack`.
pub fn prefix(
    store: &Store,
    image: &ImageConfig,
    gpus: &[Gpu],
    spec: &ContainerSpec,
    folder: &Path,
) -> Result<Vec<String>> {
    let mut env = image.env.clone();
    env.extend(spec.env.clone());
    // The container sees all of the node's devices, so this variable chooses its GPUs.
    let visible = if spec.gpu_access {
        gpus.iter().map(|gpu| gpu.index).join(",")
    } else {
        "-1".to_owned()
    };
    env.insert("ROCR_VISIBLE_DEVICES".into(), visible);
    write_env(&folder.join(ENV_FILE.trim_start_matches('/')), &env)?;

    // Without --cleanenv, mpirun would see the step's one task as its whole allocation.
    let mut prefix = [
        program(),
        "--silent",
        "exec",
        "--cleanenv",
        "--no-mount",
        "home,cwd,tmp",
    ]
    .map(String::from)
    .to_vec();
    for bind in &spec.binds {
        prefix.extend(["--mount".to_owned(), mount_option(bind)]);
    }
    prefix.extend(["--pwd".to_owned(), spec.workdir.clone().unwrap_or_default()]);
    prefix.push(
        sandbox_folder(store, &image.digest()?)
            .display()
            .to_string(),
    );
    prefix.extend(
        [
            "bash",
            "-c",
            &format!(r#"ulimit -S -l hard -n hard; source {ENV_FILE}; exec "$@""#),
            "bash",
        ]
        .map(String::from),
    );
    Ok(prefix)
}

pub fn check(node: &JobNode) -> HealthCheck {
    match node.output([program(), "--version"]) {
        Ok(version) => HealthCheck::ok("engine", version),
        Err(_) => HealthCheck::error(
            "engine",
            &Error::environment(format!("{} does not run", program()))
                .help("put it in PATH on the node"),
        ),
    }
}

fn write_env(path: &Path, env: &Env) -> Result<()> {
    let mut script = String::new();
    for (name, value) in env {
        script += &shell_words(["export", &format!("{name}={value}")]);
        script.push('\n');
    }
    let mut file = std::fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    Ok(file.write_all(script.as_bytes())?)
}

/// The value of `--mount`, which Apptainer reads as a line of CSV.
fn mount_option(
    Bind {
        source,
        target,
        read_only,
    }: &Bind,
) -> String {
    let source = source.display().to_string().replace('"', "\"\"");
    let target = target.replace('"', "\"\"");
    let mode = if *read_only { ",ro" } else { "" };
    format!(r#"type=bind,"source={source}","destination={target}"{mode}"#)
}
