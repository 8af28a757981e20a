# The emulator's own checks: its format, lints and warnings as a layer, and small kernels as suites.
schema: 1
name: emulator-tests
base:
  debian: trixie
layers:
  rocm:
    use: ../../images/rocm.yaml
  tools:
    needs: [rocm]
    packages:
      - hipcc libamdhip64-dev librocm-smi-dev libzstd-dev ccache cmake g++ make
      - clang-format clang-tidy python3-msgpack zstd
  lint:
    prefix: /opt/lint
    build_needs: [tools]
    sources:
      emulator: {path: ../../images/emulator}
      collbench: {path: ../../images/collbench}
      tracer: {path: ../../images/tracer}
      watch: {path: ../../src/launch/watch}
      init: {path: ../../src/runtime/native/init}
      ccache: {path: ../../src/builder/ccache}
      kernels: {path: kernels}
      archives: {path: archives}
      sums: {path: ../amd/sums}
      format: {path: ../../.clang-format}
      tidy: {path: ../../.clang-tidy}
    run: |
      find /src -name '*.[ch]' -o -name '*.cpp' -o -name '*.hip' |
        xargs clang-format --style=file:/src/format/.clang-format --dry-run --Werror
      make -C "$BUILD" -f "$PWD/Makefile" -j"$JOBS" PREFIX="$BUILD" CXXFLAGS=-Werror
      tidy=(clang-tidy --quiet --config-file=/src/tidy/.clang-tidy)
      # One file for each folder, since the time goes to the standard headers. The analyzer follows the includes of
      # a file that is named UnifiedSource.
      for folder in api isa runtime; do
        printf '#include "%s" // NOLINT(bugprone-suspicious-include)\n' "$PWD/$folder"/*.cpp >"$BUILD/UnifiedSource-$folder.cpp"
      done
      printf '%s\n' "$BUILD"/UnifiedSource-* "$PWD"/*.cpp | xargs -P "$JOBS" -I {} "${tidy[@]}" {} \
        -- -std=c++20 -Wall -Wextra -D__HIP_PLATFORM_AMD__ -DEMULATOR='""' -I"$PWD"
      # The C that needs no MPI, less the checks that ask for C++'s or Annex K's ways.
      not_for_c=-*insecureAPI*,-*isolate-declaration,-*reserved-identifier,-*macro-parentheses,-*non-const-parameter
      "${tidy[@]}" --checks="$not_for_c" ../collbench/values.c ../tracer/{rccl,trace}.c ../{watch,init,ccache}/*.c -- -Wall -Wextra
  emulator:
    use: ../../images/emulator.yaml
    needs: [rocm]
    build_needs: [tools]
  kernels:
    prefix: /opt/kernels
    needs: [rocm]
    build_needs: [tools]
    sources:
      kernels: {path: kernels}
    run: |
      mkdir "$PREFIX/bin"
      compile() { hipcc -std=c++17 -ffp-contract=off -Wall -Werror --offload-arch=gfx90a,gfx942 "$@"; }
      for name in arithmetic lanes runtime; do compile -O2 $name.hip -o "$PREFIX/bin/$name"; done
      # Every function is called. Not -O0, at which clang 17 reloads registers before it turns their lanes on again.
      compile -O1 -fno-inline lanes.hip -o "$PREFIX/bin/lanes-with-calls"
    paths:
      PATH: [/opt/kernels/bin]
  archives:
    prefix: /opt/archives
    needs: [rocm]
    build_needs: [tools]
    sources:
      archives: {path: archives}
      imitation: {path: ../amd/imitation}
    run: |
      compile() { hipcc -O1 -Wall -nogpuinc -nogpulib -D__HIP_PLATFORM_AMD__ --offload-arch=gfx90a,gfx942 "$@"; }
      compile -c two_bundles.hip -o first.o
      compile -c two_bundles.hip -DSECOND -o second.o
      compile first.o second.o -o two
      for scheme in none zstd-per-kernel; do
        install -D two "$PREFIX/$scheme/bin/two"
        python3 /src/imitation/kpack.py "$PREFIX/$scheme/bin/two" "$PREFIX/$scheme/.kpack" two $scheme
      done
      install -D two "$PREFIX/bin/renamed"
      python3 rename_entries.py "$PREFIX/bin/renamed"
      install check-archives.sh "$PREFIX/bin"
image:
  layers: [lint, emulator, kernels, archives]
bench:
  launcher: none
  gpus: 2
  bins: [arithmetic, lanes, lanes-with-calls, runtime]
  suites:
    - {name: gfx942, env: {ROCSTACK_EMULATED_GFX: gfx942}}
    - {name: gfx90a, env: {ROCSTACK_EMULATED_GFX: gfx90a}}
    - {name: host-pointer, command: runtime host-pointer}
    - {name: freed, command: [bash, -c, "runtime freed 2>/dev/null; true"]}
    - {name: instruction, command: runtime instruction}
    - {name: call, command: runtime call}
    - {name: printf, command: runtime printf}
    - {name: hidden, command: [bash, -c, "runtime instruction 2>/dev/null; true"]}
    - {name: archives, command: /opt/archives/bin/check-archives.sh}
    - {name: no-archive, command: /opt/archives/none/bin/two, env: {ROCM_KPACK_PATH: /nowhere.kpack}}
