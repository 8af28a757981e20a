# HIP through the compiler cache: relocatable device code under CMake, with a header that only the device reads.
schema: 1
extends: recipe.yaml
name: emulator-ccache
params: {ccache: "true", target: "gfx90a:xnack-"}
layers:
  hip:
    prefix: /opt/hip
    ccache: ${{ ccache }}
    build_needs: [tools]
    sources: {hip: {path: ccache}}
    run: |
      CXX=hipcc cmake -S . -B "$BUILD" -DCMAKE_CXX_FLAGS="-fgpu-rdc --offload-arch=${{ target }}"
      cmake --build "$BUILD" -j"$JOBS"
      cp "$BUILD"/libsmall.so "$PREFIX"
image:
  layers: [hip]
