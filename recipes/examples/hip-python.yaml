# An all-reduce from Python, through AMD's bindings of HIP and RCCL. With no GPUs, run it with --emulate.
schema: 1
extends: ../common/forky.yaml
layers:
  python:
    needs: [runtime]
    packages: [python3]
  bindings:
    prefix: /opt/python
    needs: [python]
    # The bindings' version follows ROCm's.
    pip: [hip-python==7.2.*]
    check:
      - python3 -c 'from hip import hip, rccl'
  emulator:
    use: ../../images/emulator.yaml
    needs: [runtime]
    build_packages: [ccache, g++, make, libamdhip64-dev, libamd-comgr-dev, librocm-smi-dev, libzstd-dev]
image:
  layers: [bindings, emulator]
bench:
  suites:
    - name: all-reduce
      launcher: none
      gpus: 2
      expect:
        libraries: {librccl.so: runtime}
      script: |
        python3 - <<'END'
        from array import array
        from hip import hip, rccl

        GPUS, COUNT = 2, 10_000
        SIZE = 4 * COUNT

        def checked(result):
            status, *values = result
            assert status == 0, status
            return values[0] if values else None

        communicators = array("Q", [0] * GPUS)
        checked(rccl.ncclCommInitAll(communicators, GPUS, array("i", range(GPUS))))

        buffers = []
        for gpu in range(GPUS):
            checked(hip.hipSetDevice(gpu))
            buffers.append(checked(hip.hipMalloc(SIZE)))
            sent = array("f", [index * (gpu + 1) for index in range(COUNT)])
            checked(hip.hipMemcpy(buffers[gpu], sent, SIZE, hip.hipMemcpyKind.hipMemcpyHostToDevice))

        float32, add = rccl.ncclDataType_t.ncclFloat32, rccl.ncclRedOp_t.ncclSum
        checked(rccl.ncclGroupStart())
        for gpu, buffer in enumerate(buffers):
            checked(hip.hipSetDevice(gpu))
            checked(rccl.ncclAllReduce(buffer, buffer, COUNT, float32, add, communicators[gpu], None))
        checked(rccl.ncclGroupEnd())

        sums = array("f", [index * sum(range(1, GPUS + 1)) for index in range(COUNT)])
        for gpu, buffer in enumerate(buffers):
            checked(hip.hipSetDevice(gpu))
            received = array("f", bytes(SIZE))
            checked(hip.hipMemcpy(received, buffer, SIZE, hip.hipMemcpyKind.hipMemcpyDeviceToHost))
            assert received == sums, f"GPU {gpu} has wrong sums"
            checked(rccl.ncclCommDestroy(communicators[gpu]))
        print(f"{COUNT} sums are right on each of {GPUS} GPUs")
        END
