# rccl-tests, with MPI. It links to the RCCL of images/rccl.yaml if it needs that layer, and else to ROCm's own.
schema: 1
params:
  gpu_targets: gfx90a
  repository: https://github.com/ROCm/rocm-systems
  rev:
  rocm_path: /opt/rocm
  device_api: "ON"
  cmake_flags: ""
prefix: /opt/rccl-tests
ccache: true
sources:
  rccl-tests:
    git: ${{ repository }}
    rev: ${{ rev }}
    subdirs: [projects/rccl-tests]
# Without RCCL_DIR, CMake prefers the RCCL that came with ROCm. With its host unit tests, it clones GoogleTest.
run: |
  cmake -S projects/rccl-tests -B "$BUILD" -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_INSTALL_PREFIX="$PREFIX" -DROCM_PATH=${{ rocm_path }} \
    -DGPU_TARGETS="$(tr , ';' <<<"${{ gpu_targets }}")" \
    -DUSE_MPI=ON ${RCCL_HOME:+"-DRCCL_DIR=$RCCL_HOME/lib/cmake/rccl"} -DBUILD_RCCL_TESTS_HOST_UNIT_TESTS=OFF \
    -DENABLE_DEVICE_API=${{ device_api }} ${{ cmake_flags }}
  cmake --build "$BUILD" -j"$JOBS"
  install -D -t "$PREFIX/bin" "$BUILD"/*_perf
paths:
  PATH: [/opt/rccl-tests/bin]
check:
  # Without MPI, every process would be its own rank 0 and print its own "OK".
  - ldd /opt/rccl-tests/bin/all_reduce_perf | grep 'libmpi.so.* => /'
  - ldd /opt/rccl-tests/bin/all_reduce_perf | grep "librccl.so.* => ${RCCL_HOME-}/"
