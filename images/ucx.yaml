# UCX with ROCm and verbs, which Open MPI uses for RDMA. Its build needs a C++ compiler, make, ROCm's headers, and
# those of libibverbs and librdmacm. Give `sources` beside `use` for other than Debian's tarball.
schema: 1
params:
  rocm_path: /opt/rocm
  configure_flags: ""
prefix: /opt/ucx
ccache: true
sources:
  ucx: {debian: ucx}
run: |
  # Only a release's tarball has `configure`. Any other source needs autoconf, automake and libtool.
  [[ -e configure ]] || ./autogen.sh
  cd "$BUILD"
  [[ -e Makefile ]] || /src/ucx/configure --prefix="$PREFIX" --with-rocm=${{ rocm_path }} --with-verbs --with-rdmacm \
    --enable-mt --disable-logging --disable-debug --disable-assertions --disable-params-check --disable-static \
    --without-go --without-java --without-cuda ${{ configure_flags }}
  make -j"$JOBS"
  make install
env:
  UCX_HOME: /opt/ucx
paths:
  PATH: [/opt/ucx/bin]
  LD_LIBRARY_PATH: [/opt/ucx/lib]
  CMAKE_PREFIX_PATH: [/opt/ucx]
check:
  # configure leaves out what it cannot find, and UCX passes over a module that it cannot load.
  - ldd /opt/ucx/lib/ucx/libuct_{ib,rocm}.so >/tmp/libraries && ! grep 'not found' /tmp/libraries
