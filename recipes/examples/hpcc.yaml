# The HPC Challenge benchmark, which exits with 0 even when a residual is wrong.
schema: 1
extends: ../common/trixie.yaml
params:
  # The order of HPL's matrix, and the residual from which it has failed.
  order: 500
  threshold: 16.0
  min_tflops: 0.00001
layers:
  hpcc:
    needs: [runtime]
    packages: [hpcc]
  input:
    prefix: /opt/hpcc
    needs: [hpcc]
    run: |
      sed -e '/ Ns$/s/^[0-9]*/${{ order }}/' -e '/ Ps$/s/^[0-9]*/1/' -e '/ threshold$/s/^[0-9.]*/${{ threshold }}/' \
        /usr/share/doc/hpcc/examples/_hpccinf.txt >"$PREFIX/hpccinf.txt"
bench:
  suites:
    - name: hpcc
      ranks: 2
      gpus: 0
      # Each rank runs the script, and only the first has the results.
      script: |
        ln -sf /opt/hpcc/hpccinf.txt .
        hpcc
        [[ $OMPI_COMM_WORLD_RANK != 0 ]] || cat hpccoutf.txt
      metrics:
        tflops: {regex: 'HPL_Tflops=(\S+)', unit: TF/s, better: higher}
        latency: {regex: 'AvgPingPongLatency_usec=(\S+)', unit: us, better: lower}
      expect:
        output: ['^Success=1$', '^CommWorldProcs=2$']
        no_output: [FAILED]
        metrics:
          tflops: {min: "${{ min_tflops }}"}
      artifacts: [hpccoutf.txt]
