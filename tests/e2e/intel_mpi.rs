//! The Intel MPI Benchmarks under Intel's mpirun.
