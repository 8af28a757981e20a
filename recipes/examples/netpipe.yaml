# An MPI program from Debian as a suite, with its results file brought back.
schema: 1
name: netpipe
base:
  debian: trixie
layers:
  rocm:
    use: ../../images/rocm.yaml
  runtime:
    needs: [rocm]
    packages: [openmpi-bin, librccl1]
  netpipe:
    needs: [runtime]
    packages: [netpipe-openmpi]
bench:
  suites:
    - name: ping-pong
      command: NPopenmpi -n 50 -p 0 -u 65536 -o np.out
      ranks: 2
      gpus: 0
      expect:
        libraries: {libmpi.so: runtime}
      artifacts: [np.out]
