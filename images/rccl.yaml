# RCCL. The defaults fit Debian's ROCm and tarball; recipes/rccl.yaml shows the values for AMD's.
schema: 1
params:
  # A comma list.
  gpu_targets: gfx90a
  # Only the kernels that sum floats in an all-reduce: a small part of the build time.
  allreduce_only: "false"
  rocm_path: /usr
  cxx: hipcc
  # The folder of CMakeLists.txt in the source.
  folder: .
  cmake_flags: ""
prefix: /opt/rccl
ccache: true
sources:
  rccl: {debian: rccl}
run: |
  cd "${{ folder }}"
  targets=$(tr , ';' <<<"${{ gpu_targets }}")
  flags=()
  case "${{ allreduce_only }}" in
    true | True | yes | on | ON | 1)
      # Newer RCCL has replaced the first option with the second.
      if grep -q BUILD_ALLREDUCE_ONLY CMakeLists.txt; then
        flags+=(-DBUILD_ALLREDUCE_ONLY=ON)
      else
        flags+=("-DONLY_FUNCS=AllReduce * * Sum f32")
      fi
      ;;
    false | False | no | off | OFF | 0) ;;
    *) echo "allreduce_only must be true or false" >&2 && exit 1 ;;
  esac
  # Older RCCL tries the compiler on ten GPUs, to make a default that $targets replaces. That takes 7 s.
  for id in $(sed -n 's/^ *TARGETS "\(gfx.*\)"$/\1/p' CMakeLists.txt | sed 's/;/ /g; s/:/_/g; s/-/_off/g; s/+/_on/g'); do
    flags+=("-DCOMPILER_HAS_TARGET_ID_$id=ON")
  done
  CXX=${{ cxx }} cmake -S . -B "$BUILD" -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_INSTALL_LIBDIR=lib -DROCM_PATH=${{ rocm_path }} \
    -DGPU_TARGETS="$targets" -DAMDGPU_TARGETS="$targets" \
    -DBUILD_FILE_REORG_BACKWARD_COMPATIBILITY=OFF "${flags[@]}" ${{ cmake_flags }}
  cmake --build "$BUILD" -j"$JOBS"
  cmake --install "$BUILD"
  # It holds the time of the build.
  find "$PREFIX" -name changelog.Debian.gz -delete
env:
  RCCL_HOME: /opt/rccl
paths:
  LD_LIBRARY_PATH: [/opt/rccl/lib]
  CMAKE_PREFIX_PATH: [/opt/rccl]
check:
  - test -e /opt/rccl/lib/librccl.so && ! ldd /opt/rccl/lib/librccl.so | grep 'not found'
