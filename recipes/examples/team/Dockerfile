# ../team.yaml as a Dockerfile:
#
#   docker build --network host --secret id=INDEX_TOKEN,env=INDEX_TOKEN .
ARG BUILD_IMAGE=buildpack-deps:trixie
ARG SLIM_IMAGE=debian:trixie-slim

FROM $BUILD_IMAGE AS build
ARG SERVER=127.0.0.1:8765
RUN apt-get update && apt-get install -y --no-install-recommends \
    openmpi-bin libgomp1 python3 cmake libopenmpi-dev python3-dev python3-venv
COPY patches /patches
RUN git clone --recursive --branch main "http://$SERVER/git/solver.git" /src && cd /src \
    && version=$(git describe --tags --always) && git apply /patches/*.patch \
    && cmake -B /build -DCMAKE_INSTALL_PREFIX=/opt/solver -DVERSION="$version" \
    && cmake --build /build --parallel --target install
COPY requirements.txt /
RUN --mount=type=secret,id=INDEX_TOKEN python3 -m venv /opt/venv && /opt/venv/bin/pip install -r /requirements.txt \
    --extra-index-url "http://ci:$(cat /run/secrets/INDEX_TOKEN)@$SERVER/simple"

FROM $SLIM_IMAGE
RUN apt-get update && apt-get install -y --no-install-recommends openmpi-bin libgomp1 python3 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/solver /opt/solver
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:/opt/solver/bin:$PATH
RUN echo /opt/solver/lib >/etc/ld.so.conf.d/solver.conf && ldconfig && useradd --uid 1500 --create-home solver
USER solver
ENTRYPOINT ["solve"]
