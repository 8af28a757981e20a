# The emulator's test kernels for gfx950 and its generic target, which the compiler of tests/emulator is too old for.
# The tarball's compiler builds them, though it does not ship.
schema: 1
extends: tarball.yaml
layers:
  kernels:
    prefix: /opt/kernels
    needs: [rocm]
    build_needs: [toolchain]
    sources:
      kernels: {path: ../emulator/kernels}
    run: |
      mkdir "$PREFIX/bin"
      compile() {
        amdclang++ -std=c++17 -O2 -ffp-contract=off --rocm-path="$ROCM_PATH" --offload-arch="$1" "$2.hip" \
          --rocm-device-lib-path="$(amdclang++ -print-resource-dir)/amdgcn/bitcode" \
          -L"$ROCM_PATH/lib" -lamdhip64 -o "$PREFIX/bin/$2-$1"
      }
      for name in arithmetic lanes runtime; do compile gfx950 $name; done
      compile gfx9-4-generic runtime
    paths:
      PATH: [/opt/kernels/bin]
image:
  layers: [sums, emulator, kernels]
bench:
  suites:
    - name: kernels
      bins: [arithmetic-gfx950, lanes-gfx950, runtime-gfx950, runtime-gfx9-4-generic]
      env: {ROCSTACK_EMULATED_GFX: gfx950}
      expect:
        libraries: {}
