# A CMake project, with what its FetchContent downloads pinned.
schema: 1
params:
  cjson_url: https://github.com/DaveGamble/cJSON/archive/refs/tags/v1.7.18.tar.gz
base:
  debian: trixie
layers:
  app:
    prefix: /opt/app
    build_packages: [cmake, make, gcc, libc6-dev]
    sources:
      app: {path: fetchcontent}
      deps:
        fetch: |
          cmake -S /src/app -B "$BUILD" -DCJSON_URL="${{ cjson_url }}"
          mv "$BUILD"/_deps/*-src .
    run: |
      cmake -B "$BUILD" -DFETCHCONTENT_FULLY_DISCONNECTED=ON -DFETCHCONTENT_BASE_DIR=/src/deps -DCJSON_URL="${{ cjson_url }}"
      cmake --build "$BUILD" --parallel "$JOBS"
      cmake --install "$BUILD" --prefix "$PREFIX" --component app
    paths: {PATH: [/opt/app/bin]}
    check: ["app | grep -Fx '[1,2]'"]
