# Debian's Open MPI, UCX and verbs providers beside the trimmed tarball, with collbench on several ranks.
schema: 1
extends: tarball.yaml
layers:
  system:
    packages: [openmpi-bin, ucx-utils, ibverbs-providers]
    check:
      - "ompi_info | grep 'MCA pml: ucx'"
      - "! ldd /usr/lib/*/{ucx/*.so.0,libibverbs/*.so} | grep 'not found'"
  toolchain:
    packages: [ccache, g++, make, libzstd-dev, libopenmpi-dev]
  collbench:
    use: ../../images/collbench.yaml
    needs: [rocm]
    build_needs: [toolchain]
image:
  layers: [sums, emulator, collbench]
bench:
  suites:
    - name: every-type
      launcher: mpirun
      ranks: 2
      bins: [collbench]
      args: all_reduce --backend rccl -d all -o all -b 100 -e 1M -f 1000 -n 1 -w 0
      judge: rccl-tests
      sweep: {ROCSTACK_EMULATED_GFX: [gfx942, gfx950]}
