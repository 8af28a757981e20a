# `rocstack init --ci github` writes this. Set the repository variables REGISTRY (a host) and REPOSITORY (a path in
# it), and the secrets REGISTRY_USER and REGISTRY_PASSWORD. The runner needs Docker and rocstack.
# To sign the image, it also needs cosign, and the secrets COSIGN_PRIVATE_KEY and COSIGN_PASSWORD.
name: benches
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  benches:
    runs-on: [self-hosted, linux]
    env:
      RECIPE: "recipes/rocm7.yaml"
      IMAGE: ${{ vars.REGISTRY }}/${{ vars.REPOSITORY }}
      # Beside the image's repository, for Docker Hub allows none below it.
      ROCSTACK_CACHE: ${{ vars.REGISTRY }}/${{ vars.REPOSITORY }}-cache
    steps:
      - uses: actions/checkout@v4
      # The store and the credentials go with the job, so a pull request can leave nothing for main to trust.
      - name: Set up
        run: |
          echo "ROCSTACK_HOME=$RUNNER_TEMP/rocstack" >>"$GITHUB_ENV"
          # The runner's Docker context, as of a rootless engine, lies beside its own credentials.
          mkdir -p "$RUNNER_TEMP/docker"
          printf '{"currentContext": "%s"}' "$(docker context inspect --format '{{.Name}}')" >"$RUNNER_TEMP/docker/config.json"
          own=${DOCKER_CONFIG:-$HOME/.docker}
          for kept in contexts certs.d; do
            if [ -d "$own/$kept" ]; then cp -r "$own/$kept" "$RUNNER_TEMP/docker"; fi
          done
          echo "DOCKER_CONFIG=$RUNNER_TEMP/docker" >>"$GITHUB_ENV"
          # Once you commit the recipe's lock, it is followed. Until then, each job pins anew.
          if [ -e "${RECIPE%.*}.lock" ]; then echo ROCSTACK_LOCKED=true >>"$GITHUB_ENV"; fi
      # Whoever can write the cache is trusted by all who read it, so a pull request only reads.
      - name: Log in to write
        if: github.event_name == 'push'
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          echo "ROCSTACK_CACHE_TO=$ROCSTACK_CACHE" >>"$GITHUB_ENV"
      - name: Build and run
        run: rocstack run "$RECIPE" --out results
      - name: Publish and sign the image that passed
        if: github.event_name == 'push'
        env:
          COSIGN_PRIVATE_KEY: ${{ secrets.COSIGN_PRIVATE_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: |
          image=$(rocstack push "$RECIPE" "$IMAGE:$GITHUB_SHA" --passed results)
          if [ -n "$COSIGN_PRIVATE_KEY" ]; then
            rocstack inspect "$image" --sbom >results/sbom.json
            cosign sign --yes --key env://COSIGN_PRIVATE_KEY "$image"
            cosign attest --yes --key env://COSIGN_PRIVATE_KEY --type spdxjson --predicate results/sbom.json "$image"
          fi
      - name: Keep the reports and the replay bundle
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: results
          path: results
      - name: Take this job's images off the engine
        if: always()
        run: rocstack gc --max-size 0
