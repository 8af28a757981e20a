# What the tests of AMD's three routes share. Each adds the layer `rocm`, and takes the imitation's URL as `channel`.
schema: 1
params:
  channel:
  gpu_targets: gfx942,gfx950
base:
  debian: forky
layers:
  system:
    packages: [libstdc++6]
  toolchain:
    needs: [system]
    packages: [ccache, g++, make, libzstd-dev]
  emulator:
    use: ../../images/emulator.yaml
    needs: [rocm]
    build_needs: [toolchain]
  sums:
    prefix: /opt/sums
    needs: [rocm]
    build_needs: [toolchain]
    sources:
      sums: {path: sums}
    run: |
      mkdir "$PREFIX/bin"
      gcc -O2 -Wall -Wextra -Werror -D__HIP_PLATFORM_AMD__ -isystem "$ROCM_PATH/include" sums.c \
        -L"$ROCM_PATH/lib" -lrccl -lamdhip64 -o "$PREFIX/bin/sums"
    paths:
      PATH: [/opt/sums/bin]
image:
  layers: [sums, emulator]
bench:
  launcher: none
  gpus: 2
  bins: [sums]
  expect:
    libraries: {librccl.so: rocm}
  suites:
    - {name: gfx942, env: {ROCSTACK_EMULATED_GFX: gfx942}}
    - {name: gfx950, env: {ROCSTACK_EMULATED_GFX: gfx950}}
