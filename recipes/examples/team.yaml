# One team's whole build. team/Dockerfile says the same, and team/serve.py stands in for the team's servers:
#
#   export INDEX_TOKEN=choose-a-token
#   python3 team/serve.py 8765 &
#   rocstack run team.yaml
schema: 1
params:
  server: 127.0.0.1:8765
  build_image: buildpack-deps:trixie
  slim_image: debian:trixie-slim
base:
  image: ${{ build_image }}
layers:
  runtime:
    packages: [openmpi-bin, libgomp1, python3]
  solver:
    prefix: /opt/solver
    needs: [runtime]
    build_packages: [cmake, libopenmpi-dev]
    sources:
      solver:
        git: http://${{ server }}/git/solver.git
        rev: main
        submodules: true
        patches: [team/patches/*.patch]
    run: |
      cmake -B "$BUILD" -DCMAKE_INSTALL_PREFIX="$PREFIX" -DVERSION=${{ sources.solver.describe }}
      cmake --build "$BUILD" --parallel "$JOBS" --target install
    paths: {PATH: [/opt/solver/bin]}
  venv:
    prefix: /opt/venv
    needs: [runtime]
    build_packages: [python3-dev]
    secrets: [INDEX_TOKEN]
    pip:
      - -r team/requirements.txt
      - --extra-index-url http://ci:${INDEX_TOKEN}@${{ server }}/simple
image:
  base:
    image: ${{ slim_image }}
  layers: [solver, venv]
  run: |
    echo /opt/solver/lib >/etc/ld.so.conf.d/solver.conf
    ldconfig
    useradd --uid 1500 --create-home solver
  labels:
    org.opencontainers.image.revision: ${{ sources.solver.commit }}
  user: solver
  entrypoint: [solve]
bench:
  suites:
    - name: sum
      command: solver
      ranks: 2
      gpus: 0
      expect: {output: ["2 ranks, total 500500"]}
