# recipes/quickstart.yaml, as well as a Dockerfile can do it: the same packages, programs and checks.
FROM bench/debian AS runtime
ENV DEBIAN_FRONTEND=noninteractive HSA_NO_SCRATCH_RECLAIM=1 \
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
RUN --mount=type=cache,target=/var/lib/apt/lists --mount=type=cache,target=/var/cache/apt \
    apt-get update && apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
      libamdhip64-5 librocm-smi64-1 rocminfo openmpi-bin librccl1 && ldconfig -p | grep libamdhip64.so

FROM runtime AS compiler
RUN --mount=type=cache,target=/var/lib/apt/lists --mount=type=cache,target=/var/cache/apt \
    apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
      g++ make libopenmpi-dev librccl-dev librocm-smi-dev libzstd-dev

FROM compiler AS tracer
RUN --mount=source=tracer,target=/src mkdir -p /opt/tracer/lib && \
    mpicc -std=gnu11 -O2 -Wall -Wextra -shared -fPIC /src/*.c -ldl -o /opt/tracer/lib/librocstack-tracer.so && \
    test -z "$(LD_PRELOAD=/opt/tracer/lib/librocstack-tracer.so env true 2>&1)"

FROM compiler AS collbench
RUN --mount=source=collbench,target=/src mkdir -p /opt/collbench/bin && \
    mpicc -std=gnu11 -O2 -Wall -Wextra -D__HIP_PLATFORM_AMD__ /src/*.c -lrccl -lamdhip64 -lm -o /opt/collbench/bin/collbench && \
    mpirun -np 2 /opt/collbench/bin/collbench all_reduce --backend mpi -b 8 -e 1K -f 4 -n 1

FROM compiler AS emulator
RUN --mount=source=emulator,target=/src mkdir /build && make -C /build -f /src/Makefile -j2 PREFIX=/opt/emulator && \
    ! ldd /opt/emulator/lib/librocstack-emulator.so | grep 'not found'

FROM runtime
COPY --link --from=emulator /opt/emulator /opt/emulator
COPY --link --from=tracer /opt/tracer /opt/tracer
COPY --link --from=collbench /opt/collbench /opt/collbench
ENV PATH=/opt/collbench/bin:$PATH
