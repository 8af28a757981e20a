# AMD's debs.
schema: 1
extends: common.yaml
layers:
  rocm:
    use: ../../images/rocm-debs.yaml
    with: {channel: "${{ channel }}"}
    needs: [system]
  toolchain:
    needs: [rocm]
