# An MPI program from Debian as a suite, with two of its figures and its results file.
schema: 1
extends: ../common/trixie.yaml
layers:
  netpipe:
    needs: [runtime]
    packages: [netpipe-openmpi]
bench:
  suites:
    - name: ping-pong
      command: NPopenmpi -n 50 -p 0 -u 65536 -o np.out
      ranks: 2
      gpus: 0
      metrics:
        latency: {regex: ' 1 bytes .* in +(\S+) usec', unit: us, better: lower}
        bandwidth: {regex: '65536 bytes .*--> +(\S+) Mbps', unit: Mb/s, better: higher}
      expect:
        libraries: {libmpi.so: runtime}
      artifacts: [np.out]
