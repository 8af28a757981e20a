# Open MPI 5 with ROCm support. Its build needs a C compiler, make, perl, python3, ROCm's headers,
# and those of zlib, libevent and hwloc. Give `sources` beside `use` for other than Debian's tarball.
schema: 1
params:
  rocm_path: /opt/rocm
  configure_flags: ""
prefix: /opt/openmpi
ccache: true
sources:
  openmpi: {debian: openmpi}
run: |
  cd "$BUILD"
  [[ -e Makefile ]] || /src/openmpi/configure --prefix="$PREFIX" --with-rocm=${{ rocm_path }} \
    --disable-oshmem --disable-mpi-fortran --disable-sphinx --enable-prte-prefix-by-default \
    ${{ configure_flags }}
  make -j"$JOBS"
  make install
env:
  MPI_HOME: /opt/openmpi
  # Lets an install that was made for another place, given with --prebuilt, find its files here.
  OPAL_PREFIX: /opt/openmpi
paths:
  PATH: [/opt/openmpi/bin]
  LD_LIBRARY_PATH: [/opt/openmpi/lib]
  CMAKE_PREFIX_PATH: [/opt/openmpi]
check:
  # Only this line proves ROCm support, and it vanishes if libamdhip64 cannot be loaded.
  - "ompi_info | grep 'MCA accelerator: rocm'"
  - mpirun -np 2 true
