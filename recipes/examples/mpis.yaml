# NetPIPE on Open MPI and on MPICH, compiled in two ways, with two kinds of send: 4 images and 8 cases.
schema: 1
matrix:
  mpi: [openmpi, mpich]
  opt: [-O2, -O3]
base:
  debian: bookworm
layers:
  compiler:
    packages: [gcc, libc6-dev, make]
  mpi:
    needs: [compiler]
    packages: ["lib${{ mpi }}-dev"]
  netpipe:
    prefix: /opt/netpipe
    needs: [mpi]
    sources:
      netpipe: {debian: netpipe}
    run: |
      make mpi MPICC=mpicc CFLAGS="${{ opt }}"
      install -D NPmpi "$PREFIX/bin/NPmpi"
    paths:
      PATH: [/opt/netpipe/bin]
bench:
  suites:
    - name: ping-pong
      ranks: 2
      gpus: 0
      # -a posts each receive early, and -S makes each send synchronous.
      sweep: {MODE: [-a, -S]}
      script: NPmpi "$MODE" -n 200 -p 0 -u 65536
      # The figures come from the file, because one rank's message can cut into a line that the other prints.
      metrics:
        latency: {file: np.out, regex: '^ *1 +\S+ +(\S+)$', unit: s, better: lower}
        bandwidth: {file: np.out, regex: '^ *65536 +(\S+)', unit: Mb/s, better: higher}
