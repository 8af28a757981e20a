# collbench: checked collectives with rccl-tests' flags and table, through MPI on host memory
# or through RCCL on GPUs. Its build needs mpicc, and the headers and libraries of HIP and RCCL.
schema: 1
prefix: /opt/collbench
ccache: true
sources:
  collbench: {path: collbench}
run: |
  mkdir -p "$PREFIX/bin"
  rocm=${ROCM_PATH:-/usr}
  rccl=${RCCL_HOME:-$rocm}
  for file in *.c; do
    mpicc -std=gnu11 -O2 -Wall -Wextra -D__HIP_PLATFORM_AMD__ \
      -isystem "$rccl/include" -isystem "$rocm/include" -c "$file" -o "$BUILD/$file.o"
  done
  mpicc "$BUILD"/*.o -L"$rccl/lib" -L"$rocm/lib" -lrccl -lamdhip64 -lm -o "$PREFIX/bin/collbench"
paths:
  PATH: [/opt/collbench/bin]
check:
  - mpirun -np 2 collbench all_reduce --backend mpi -b 8 -e 1K -f 4 -n 1
