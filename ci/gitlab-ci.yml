# Copy into .gitlab-ci.yml. It is for a Docker executor whose config.toml has
#   volumes = ["/var/run/docker.sock:/var/run/docker.sock", "/tmp/rocstack-leases:/tmp/rocstack-leases"]
# Set ROCSTACK_IMAGE to an image built from rocstack's Dockerfile.
benches:
  image:
    name: $ROCSTACK_IMAGE
    entrypoint: [""]
  variables:
    ROCSTACK_CACHE: $CI_REGISTRY_IMAGE/cache
    ROCSTACK_LOCKED: "true"
    DOCKER_CONFIG: /tmp/docker
  before_script:
    - mkdir -p "$DOCKER_CONFIG"
    - >-
      printf '{"auths": {"%s": {"auth": "%s"}}}' "$CI_REGISTRY"
      "$(printf '%s:%s' "$CI_REGISTRY_USER" "$CI_REGISTRY_PASSWORD" | base64 -w0)" >"$DOCKER_CONFIG/config.json"
    # Whoever can write the cache is trusted by all who read it. A fork's pipeline has no right to write here.
    - if [ "$CI_COMMIT_REF_PROTECTED" = true ]; then export ROCSTACK_CACHE_TO="$ROCSTACK_CACHE"; fi
  script:
    - rocstack run recipes/rccl.yaml --strict --out results
    - if [ "$CI_COMMIT_REF_PROTECTED" = true ]; then rocstack push recipes/rccl.yaml "$CI_REGISTRY_IMAGE:$CI_COMMIT_SHA" --passed results; fi
  after_script:
    - rocstack gc --max-size 0
  artifacts:
    when: always
    paths: [results]
    reports:
      junit: results/junit.xml
