# AMD's wheels.
schema: 1
extends: common.yaml
layers:
  system:
    packages: [libstdc++6, python3]
  rocm:
    use: ../../images/rocm-wheels.yaml
    with: {channel: "${{ channel }}"}
    needs: [system]
