//! Compiles the C that rocstack puts in containers, and tells cargo of the folders that `init` embeds.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    for input in ["images", "recipes", "templates"] {
        println!("cargo::rerun-if-changed={input}");
    }
    compile(
        "src/launch/watch",
        &["preload.c", "exec.c", "mpi.c", "symbols.c"],
        &["-fPIC", "-shared", "-Wl,-z,now,-z,initfirst"],
        "preload.so",
    )?;
    let library = &["-fPIC", "-shared", "-s"];
    let launch = &["launch.c", "command.c", "inputs.c", "files.c"];
    compile("src/builder/ccache", launch, library, "launch.so")?;
    let record = &["record.c", "files.c"];
    compile("src/builder/ccache", record, library, "record.so")?;
    compile(
        "src/runtime/native/init",
        &[
            "init.c", "calls.c", "owners.c", "paths.c", "rights.c", "sys.c", "tracer.c",
        ],
        &["-static", "-ffreestanding", "-s"],
        "init",
    )
}

/// The result runs in other people's images, so it may need no symbol that only some C libraries have.
fn compile(
    folder: &str,
    files: &[&str],
    flags: &[&str],
    output: &str,
) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={folder}");
    let status = std::process::Command::new(cc::Build::new().try_get_compiler()?.path())
        .args(["-std=gnu11", "-O2", "-Wall", "-Wextra", "-nostdlib"])
        .args(["-U_FORTIFY_SOURCE", "-fno-stack-protector"])
        .args(flags)
        .args(files.iter().map(|file| format!("{folder}/{file}")))
        .args(["-lgcc", "-o"])
        .arg(PathBuf::from(std::env::var("OUT_DIR")?).join(output))
        .status()?;
    if !status.success() {
        return Err(format!("compiling {folder}: {status}").into());
    }
    Ok(())
}
