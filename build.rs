//! Compiles the library that is preloaded into benches, and tells cargo of the folders that `init` embeds.

use std::error::Error;
use std::path::PathBuf;

const PRELOAD: &str = "src/launch/watch";

fn main() -> Result<(), Box<dyn Error>> {
    for input in ["images", "recipes", "templates", PRELOAD] {
        println!("cargo::rerun-if-changed={input}");
    }
    let library = PathBuf::from(std::env::var("OUT_DIR")?).join("preload.so");
    // It is loaded in other people's images, so it may need no symbol that only some C libraries have.
    let status = std::process::Command::new(cc::Build::new().try_get_compiler()?.path())
        .args([
            "-std=gnu11",
            "-O2",
            "-Wall",
            "-Wextra",
            "-fPIC",
            "-shared",
            "-nostdlib",
            "-Wl,-z,now,-z,initfirst",
        ])
        .args(["-U_FORTIFY_SOURCE", "-fno-stack-protector"])
        .args(["preload.c", "exec.c", "mpi.c", "symbols.c"].map(|file| format!("{PRELOAD}/{file}")))
        .args(["-lgcc", "-o"])
        .arg(library)
        .status()?;
    if !status.success() {
        return Err(format!("compiling {PRELOAD}: {status}").into());
    }
    Ok(())
}
