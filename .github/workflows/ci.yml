name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  # Tests that need data which `make test-data` cannot get skip here, and pytest lists them.
  # No runner has an AMD GPU.
  tests:
    name: .ci/run, with the published test data
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      image: python:3.11-bookworm
      options: --init --shm-size 4g
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # A test installs from this clone's git URL.
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Let root use the runner's checkout
        run: chown -R root:root .
      - run: bash .ci/run
        env:
          # PyTorch's default build brings several GB of CUDA.
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

  hadolint:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: >-
          docker run --rm --interactive ghcr.io/hadolint/hadolint:v2.15.1
          hadolint --failure-threshold warning - < Dockerfile

  # The AMD variant's build proves that MIGraphX loads. Both variants then answer on the CPU.
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        gpu: [none, gfx1100]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: docker build --build-arg GPU=${{ matrix.gpu }} --tag yolo-rocm .
      - name: Make a small model and a photo
        run: |
          docker run --rm --user "$(id -u)" --volume "$PWD:/work" --workdir /work \
            --entrypoint python yolo-rocm -c "
          from tests.support import graphs, scenes
          graphs.save(graphs.square_finder(), 'squares.onnx')
          scenes.save(scenes.two_squares(), 'photo.png')"
      - name: Serve, become healthy and detect
        run: |
          docker run --detach --name server --publish 127.0.0.1:32168:32168 \
            --read-only --tmpfs /tmp --cap-drop ALL --volume "$PWD:/work:ro" \
            yolo-rocm serve --model /work/squares.onnx
          timeout 120 sh -c 'until docker ps --filter health=healthy | grep server; do sleep 2; done'
          curl --fail --form image=@photo.png http://127.0.0.1:32168/v1/detect > found.json
          jq --exit-status '[.detections[].label] == ["red", "blue"]' found.json
      - if: failure()
        run: docker logs server
