//! `rocstack init` embeds these folders, and cargo would not otherwise see a new file in them.

fn main() {
    println!("cargo::rerun-if-changed=images");
    println!("cargo::rerun-if-changed=recipes");
}
