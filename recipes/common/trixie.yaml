# What the recipes that extend it share: Debian 13 with its ROCm runtime, Open MPI and RCCL.
schema: 1
base:
  debian: trixie
layers:
  rocm:
    use: ../../images/rocm.yaml
  runtime:
    needs: [rocm]
    packages: [openmpi-bin, librccl1]
image:
  history: true
  apt_sources: true
