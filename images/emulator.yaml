# The emulated GPUs of `rocstack run --emulate`. Its build needs g++ 12 or later, make, and the headers and
# libraries of HIP, comgr, ROCm SMI and zstd. It does nothing unless it is asked for.
schema: 1
prefix: /opt/emulator
ccache: true
sources:
  emulator: {path: emulator}
# It has two files to compile, so it takes no share of the cores from a longer build.
run: make -C "$BUILD" -f "$PWD/Makefile" -j2
env:
  ROCSTACK_EMULATOR: /opt/emulator/lib/librocstack-emulate.so
check:
  - "! ldd /opt/emulator/lib/librocstack-emulator.so | grep 'not found'"
