# rocstack for CI runners that run each job in a container. It works through the host's engine:
#
#   docker run --rm -v /var/run/docker.sock:/var/run/docker.sock -v "$PWD:/job" rocstack run recipe.yaml

# Any image with cargo 1.91 or later and a C compiler, whose glibc is no newer than the runtime's.
ARG BUILD_IMAGE=rust:1-slim-trixie
# Any Debian image.
ARG RUNTIME_IMAGE=debian:trixie-slim

FROM $BUILD_IMAGE AS build
WORKDIR /rocstack
COPY . .
RUN cargo build --release --locked && install "${CARGO_TARGET_DIR:-target}/release/rocstack" /usr/local/bin/

FROM $RUNTIME_IMAGE
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates debian-archive-keyring elfutils git mmdebstrap openssh-client \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
 && git config --system safe.directory '*'
COPY --from=build /usr/local/bin/rocstack /usr/local/bin/
WORKDIR /job
ENTRYPOINT ["rocstack"]
