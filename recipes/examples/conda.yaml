# A conda-forge environment. The fetch solves it and keeps its packages, and the script installs just those.
schema: 1
params:
  micromamba_image: mambaorg/micromamba:2
base:
  debian: trixie
layers:
  env:
    prefix: /opt/env
    sources:
      packages:
        fetch: |
          /src/tool/bin/micromamba create --yes --download-only --root-prefix "$BUILD" --name env \
            --override-channels --channel conda-forge jq=1.8
          find "$BUILD/pkgs" \( -name '*.conda' -o -name '*.tar.bz2' \) -exec cp {} . ';'
      tool: {image: "${{ micromamba_image }}", subdirs: [bin/micromamba]}
    run: |
      { echo @EXPLICIT; printf 'file://%s\n' "$PWD"/*; } >"$BUILD/explicit.txt"
      /src/tool/bin/micromamba create --yes --offline --root-prefix "$BUILD" --prefix "$PREFIX" --file "$BUILD/explicit.txt"
      # It has the date.
      rm "$PREFIX/conda-meta/history"
    paths: {PATH: [/opt/env/bin]}
    check: ["jq -n '1 + 1' | grep -x 2"]
