# Any command can be a suite. This one runs `bazel test` in a mounted checkout, as XLA's multi-GPU
# job does, and fails rather than passes when the host has too few GPUs. It has never been run
# with a real bazel.
#
#   rocstack run bazel.yaml --set image=YOUR_IMAGE --set checkout="$PWD"
schema: 1
name: bazel
params:
  # An image that has ROCm and bazel.
  image:
  checkout:
  targets: //...
base:
  image: ${{ image }}
bench:
  suites:
    - name: multi-gpu
      launcher: none
      gpus: 4
      timeout: 2h
      mounts: ["${{ checkout }}:/checkout"]
      workdir: /checkout
      # bazel wants a name for the user, whose uid has none in the container.
      env: {USER: builder}
      command:
        - bash
        - -c
        - >-
          bazel test --local_test_jobs=1 --test_output=errors
          --action_env=TF_ROCM_AMDGPU_TARGETS="$ROCSTACK_GFX_TARGET"
          --test_env=TF_GPU_COUNT="$ROCSTACK_GPU_COUNT" -- ${{ targets }}
      artifacts: ["bazel-testlogs/**/test.xml", "bazel-testlogs/**/test.log"]
