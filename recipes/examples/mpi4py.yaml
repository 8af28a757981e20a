# Python wheels in a layer, and a bench that prints its figures as JSON.
schema: 1
extends: ../common/trixie.yaml
layers:
  python:
    needs: [runtime]
    packages: [python3]
  wheels:
    prefix: /opt/python
    needs: [python]
    pip: [mpi4py>=4.1, numpy>=2]
    check:
      - python3 -c 'import numpy, mpi4py.MPI'
bench:
  suites:
    - name: all-reduce
      ranks: 2
      gpus: 0
      sweep: {DTYPE: [float32, float64]}
      script: |
        python3 - <<'END'
        import json, os
        import numpy
        from mpi4py import MPI

        world = MPI.COMM_WORLD
        assert world.size == int(os.environ["OMPI_COMM_WORLD_SIZE"])
        ones = numpy.ones(1 << 16, os.environ["DTYPE"])
        total = numpy.empty_like(ones)
        times = []
        for _ in range(50):
            start = MPI.Wtime()
            world.Allreduce(ones, total)
            times.append((MPI.Wtime() - start) * 1e6)
        assert (total == world.size).all()
        if world.rank == 0:
            print(json.dumps({"latency": {"p50": numpy.median(times)}}))
        END
      metrics:
        p50: {json: /latency/p50, unit: us, better: lower}
