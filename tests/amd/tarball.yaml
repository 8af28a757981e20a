# AMD's tarball.
schema: 1
extends: common.yaml
layers:
  rocm:
    use: ../../images/rocm-tarball.yaml
    with: {channel: "${{ channel }}"}
    run_needs: [system]
