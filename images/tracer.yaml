# The library that `rocstack run --trace` preloads into each rank. Its build needs mpicc, and not RCCL.
schema: 1
prefix: /opt/tracer
sources:
  tracer: {path: tracer}
run: |
  mkdir -p "$PREFIX/lib"
  mpicc -std=gnu11 -O2 -Wall -Wextra -shared -fPIC ./*.c -ldl -o "$PREFIX/lib/librocstack-tracer.so"
env:
  ROCSTACK_TRACER: /opt/tracer/lib/librocstack-tracer.so
check:
  - test -z "$(LD_PRELOAD=$ROCSTACK_TRACER env true 2>&1)"
