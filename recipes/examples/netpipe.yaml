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
      # The figures come from the file, because one rank's message can cut into a line that the other prints.
      metrics:
        latency: {file: np.out, regex: '^ *1 +\S+ +(\S+)$', unit: s, better: lower}
        bandwidth: {file: np.out, regex: '^ *65536 +(\S+)', unit: Mb/s, better: higher}
      expect:
        libraries: {libmpi.so: runtime}
      artifacts: [np.out]
