# A Rust program, with its crates pinned by `cargo vendor`.
schema: 1
base:
  debian: trixie
layers:
  app:
    prefix: /opt/app
    build_packages: [cargo, gcc, libc6-dev]
    sources:
      app: {debian: rust-pulldown-cmark}
      crates:
        fetch: cargo vendor --locked --manifest-path /src/app/Cargo.toml "$PWD/vendor" >config.toml
    run: cargo install --config /src/crates/config.toml --frozen --path . --root "$PREFIX" --no-track --jobs "$JOBS"
    paths: {PATH: [/opt/app/bin]}
    check: ["echo '*x*' | pulldown-cmark | grep -x '<p><em>x</em></p>'"]
