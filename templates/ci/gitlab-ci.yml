# `rocstack init --ci gitlab` writes this. It is for a Docker executor whose config.toml has
#   volumes = ["/var/run/docker.sock:/var/run/docker.sock", "/tmp/rocstack-leases:/tmp/rocstack-leases"]
# Set ROCSTACK_IMAGE to an image built from rocstack's Dockerfile. To sign the image, add cosign to that, and set the
# protected variables COSIGN_PRIVATE_KEY and COSIGN_PASSWORD.
benches:
  image:
    name: $ROCSTACK_IMAGE
    entrypoint: [""]
  variables:
    RECIPE: "recipes/rocm7.yaml"
    ROCSTACK_CACHE: $CI_REGISTRY_IMAGE/cache
    DOCKER_CONFIG: /tmp/docker
  before_script:
    - mkdir -p "$DOCKER_CONFIG"
    - >-
      printf '{"auths": {"%s": {"auth": "%s"}}}' "$CI_REGISTRY"
      "$(printf '%s:%s' "$CI_REGISTRY_USER" "$CI_REGISTRY_PASSWORD" | base64 -w0)" >"$DOCKER_CONFIG/config.json"
    # Whoever can write the cache is trusted by all who read it. A fork's pipeline has no right to write here.
    - if [ "$CI_COMMIT_REF_PROTECTED" = true ]; then export ROCSTACK_CACHE_TO="$ROCSTACK_CACHE"; fi
    # Once you commit the recipe's lock, it is followed. Until then, each job pins anew.
    - if [ -e "${RECIPE%.*}.lock" ]; then export ROCSTACK_LOCKED=true; fi
  script:
    - rocstack run "$RECIPE" --out results
    - |
      if [ "$CI_COMMIT_REF_PROTECTED" = true ]; then
        image=$(rocstack push "$RECIPE" "$CI_REGISTRY_IMAGE:$CI_COMMIT_SHA" --passed results)
        if [ -n "${COSIGN_PRIVATE_KEY-}" ]; then
          rocstack inspect "$image" --sbom >results/sbom.json
          cosign sign --yes --key env://COSIGN_PRIVATE_KEY "$image"
          cosign attest --yes --key env://COSIGN_PRIVATE_KEY --type spdxjson --predicate results/sbom.json "$image"
        fi
      fi
  after_script:
    - rocstack gc --max-size 0
  artifacts:
    when: always
    paths: [results]
    reports:
      junit: results/junit.xml
