# The library that `rocstack run --trace` preloads into each rank. Its build needs mpicc, and not RCCL.
schema: 1
prefix: /opt/tracer
ccache: true
sources:
  tracer: {path: tracer}
run: |
  mkdir -p "$PREFIX/lib"
  for file in *.c; do mpicc -std=gnu11 -O2 -Wall -Wextra -fPIC -c "$file" -o "$BUILD/$file.o"; done
  mpicc -shared "$BUILD"/*.o -ldl -o "$PREFIX/lib/librocstack-tracer.so"
env:
  ROCSTACK_TRACER: /opt/tracer/lib/librocstack-tracer.so
check:
  - test -z "$(LD_PRELOAD=$ROCSTACK_TRACER env true 2>&1)"
