# AMD's upstream stack: its ROCm tarball for MI300, UCX, Open MPI 5.0.9, and RCCL and rccl-tests from
# rocm-systems, with the suites of RCCL's device-API CI. docs/reference/tested.md says which layers have been built.
schema: 1
name: rccl
params:
  gpu_targets: gfx942
  rocm_channel: https://stable.repo.amd.com/rocm/core/tarball/
  rocm_version:
    list: ${{ rocm_channel }}
    match: 'linux-${{ rocm_family }}-(\d[^"/<>]*?)\.tar\.gz'
    # The release that goes with `rev`.
    default: 10.2.0
  # For other GPUs, set these two together: a family such as gfx950-dcgpu, gfx90a or multiarch, and its targets.
  rocm_family: gfx94X-dcgpu
  rocm_targets: gfx942
  # AMD publishes no checksums. Without one, the lock pins the first download.
  rocm_sha256: ""
  repository: https://github.com/ROCm/rocm-systems
  rev: therock-10.2
  rccl_flags: ""
  # Older versions do not know the managed memory of ROCm 7 and later.
  ucx_version: 1.21.0
  ompi_series: "5.0"
  ompi_version: 5.0.9
  # For another version, set this to "" and leave it to the lock.
  ompi_sha256: dfb72762531170847af3e4a0f21d77d7b23cf36f67ce7ce9033659273677d80b
# For other targets, set the params rocm_family and rocm_targets.
gpu_support: ${{ rocm_targets }}
base:
  image: ubuntu:24.04
layers:
  runtime:
    packages:
      - libatomic1 libdw1t64 libelf1t64 libnuma1 libunwind8
      - ibverbs-providers ibverbs-utils librdmacm1t64
      - libevent-core-2.1-7t64 libevent-pthreads-2.1-7t64 libhwloc15 zlib1g
      # For amd-smi and ucx_perftest.
      - python3 libgomp1
  rocm:
    use: ../images/rocm-tarball.yaml
    with:
      url: ${{ rocm_channel }}therock-dist-linux-${{ rocm_family }}-${{ rocm_version }}.tar.gz
      sha256: ${{ rocm_sha256 }}
    run_needs: [runtime]
  toolchain:
    needs: [runtime]
    # Without libfmt-dev, RCCL's CMake tries to clone fmt.
    packages:
      - ccache cmake make g++ perl python3 python3-yaml pkgconf patch procps file libfmt-dev libdrm-dev
      - zlib1g-dev libevent-dev libhwloc-dev libibverbs-dev librdmacm-dev
  ucx:
    use: ../images/ucx.yaml
    sources:
      ucx:
        url: https://github.com/openucx/ucx/releases/download/v${{ ucx_version }}/ucx-${{ ucx_version }}.tar.gz
    needs: [rocm]
    build_needs: [toolchain]
  openmpi:
    use: ../images/openmpi.yaml
    with: {configure_flags: --with-ucx=/opt/ucx}
    sources:
      openmpi:
        url: https://download.open-mpi.org/release/open-mpi/v${{ ompi_series }}/openmpi-${{ ompi_version }}.tar.bz2
        sha256: ${{ ompi_sha256 }}
    needs: [ucx]
    build_needs: [toolchain]
  rccl:
    use: ../images/rccl.yaml
    with:
      gpu_targets: ${{ gpu_targets }}
      rocm_path: /opt/rocm
      cxx: /opt/rocm/bin/amdclang++
      folder: projects/rccl
      cmake_flags: ${{ rccl_flags }}
    sources:
      rccl:
        git: ${{ repository }}
        rev: ${{ rev }}
        subdirs: [projects/rccl]
    needs: [rocm]
    build_needs: [toolchain]
  rccl-tests:
    use: ../images/rccl-tests.yaml
    with:
      repository: ${{ repository }}
      rev: ${{ rev }}
    # Without rocSHMEM, RCCL's CI builds the device API with the Makefile, and not with CMake. install.sh runs as
    # many jobs as nproc says, which obeys OMP_NUM_THREADS.
    run: |
      cd projects/rccl-tests
      ENABLE_DEVICE_API=1 OMP_NUM_THREADS=$JOBS ./install.sh --mpi --mpi_home="$MPI_HOME" \
        --rccl_home="$RCCL_HOME" --rocm_home="$ROCM_PATH" --gpu_targets="${{ gpu_targets }}"
      install -D -t "$PREFIX/bin" build/*_perf
    needs: [openmpi, rccl]
    build_needs: [toolchain]
  tracer:
    use: ../images/tracer.yaml
    needs: [openmpi]
    build_needs: [toolchain]
image:
  layers: [rccl-tests, tracer]
  exclude: ["/opt/*/share/man"]
  history: true
  apt_sources: true
bench:
  ranks: 8
  timeout: 600s
  kill_after: 30s
  args: -b 8 -e 1G -f 2 -g 1
  bins: [all_reduce_perf, all_gather_perf, reduce_scatter_perf]
  env:
    HSA_FORCE_FINE_GRAIN_PCIE: "1"
  debug_env:
    NCCL_DEBUG: INFO
    NCCL_DEBUG_SUBSYS: INIT,NET
    NCCL_DEBUG_FILE: "{LOGDIR}/nccl-debug.%h.%p.log"
  expect:
    # The tarball has an RCCL of its own.
    libraries: {librccl.so: rccl, libmpi.so: openmpi}
  suites:
    # RCCL's usual kernels. This suite alone runs on a Linux older than 6.8.
    - {name: collectives}
    # RCCL's symmetric kernels, which only these three collectives have.
    - name: symmetric
      args: -R 2
      env: &cumem
        NCCL_CUMEM_ENABLE: "1"
    # The kernels of rccl-tests, which call RCCL's device API.
    - {name: lsa-d1, bins: [all_reduce_perf], args: -R 2 -D 1, env: *cumem}
    - {name: lsa-d2, bins: [all_reduce_perf], args: -R 2 -D 2, env: *cumem}
    # A host with no RDMA adapter skips these two.
    - name: gin-d3
      bins: [alltoall_perf]
      args: -R 2 -D 3
      optional: true
      env: &gin
        NCCL_CUMEM_ENABLE: "1"
        NCCL_DMABUF_ENABLE: "1"
        NCCL_GIN_TYPE: "2"
        NCCL_ENV_PLUGIN: none
        HSA_NO_SCRATCH_RECLAIM: "1"
        RCCL_ENABLE_INTRANET: "1"
    - {name: gin-d4, bins: [alltoall_perf], args: -R 2 -D 4, optional: true, env: *gin}
