#!/usr/bin/env bash
# The Dockerfile's steps, for root on Debian 13.
#
#   install.sh base GPU            system packages, the user, and AMD's wheels
#   install.sh project GPU EXTRAS  yolo-rocm itself
#
# GPU is gfx targets with commas between, "all", or "none".
set -euo pipefail

PREFIX=/opt/yolo-rocm
CACHE=/var/cache/yolo-rocm
USER_ID=10001
TARGETS="gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201"
TARGETS+=" gfx90a gfx942 gfx950"

fail() {
  echo "$*" >&2
  exit 2
}

pip_install() {
  "$PREFIX/bin/pip" install --no-cache-dir "$@"
}

# pip only warns of an unknown extra, which would give an image with no kernels.
check_gpu() {
  local target="(${TARGETS// /|})"
  [[ $1 =~ ^(all|none|$target(,$target)*)$ ]] ||
    fail "GPU is \"$1\". AMD's wheels support: $TARGETS. Or use all, or none for the CPU."
}

install_packages() {
  local packages=(ca-certificates python3-venv tini)
  if [[ $1 != none ]]; then
    # ROCm's libraries link to these, and MIOpen's kernels include the C++ headers.
    packages+=(libatomic1 libdw1t64 libelf1t64 libgomp1 libnuma1 libquadmath0 libstdc++-14-dev)
    packages+=(libdrm-common) # The names of GPUs.
    packages+=(ffmpeg mesa-va-drivers) # For --decoder vaapi.
  fi
  apt-get update
  DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "${packages[@]}"
  apt-get clean
  rm -rf /var/lib/apt/lists/*
}

create_user() {
  groupadd --gid "$USER_ID" yolo-rocm
  useradd --uid "$USER_ID" --gid "$USER_ID" --home-dir "$CACHE" --shell /usr/sbin/nologin yolo-rocm
  install --directory --owner "$USER_ID" --group "$USER_ID" "$CACHE"
}

install_rocm() {
  pip_install --index-url https://stable.repo.amd.com/rocm/whl-next/ \
    "rocm[libraries,device-${1//,/,device-}]==10.2.0"
  pip_install --index-url https://stable.repo.amd.com/rocm/migraphx/whl-next/ \
    migraphx-libs==2.19.0+rocm10.2.0
}

install_project() {
  local checkout
  checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
  pip_install --only-binary :all: "${checkout}[$1]"
  install --mode 755 "$checkout/deploy/healthcheck.py" "$PREFIX/bin/yolo-rocm-healthcheck"
}

# A broken ROCm must fail the build. At run time it would only mean a fall-back to the CPU.
check_rocm() {
  local targets=${1//,/ } status=0 check='
import sys
from yolo_rocm.checks.rocm_libraries import check_rocm
from yolo_rocm.errors import YoloRocmError

try:
    print("ROCm loads, and compiles kernels:", *check_rocm(sys.argv[1].split()), sep="\n  ")
except YoloRocmError as error:
    sys.exit(str(error))
'
  [[ $1 != all ]] || targets=$TARGETS
  # The compiler's cache would stay in the image.
  AMD_COMGR_CACHE=0 "$PREFIX/bin/python" -c "$check" "$targets" || status=$?
  ((status < 128)) || fail "ROCm crashed. HIP does that if its compiler, libamd_comgr, does not" \
    "load or does not know one of: $targets. Run ldd on that library."
  ((status == 0)) ||
    fail "ROCm does not work in this image. A missing system library belongs in install_packages."
}

main() {
  case "${1-} $#" in
    "base 2")
      check_gpu "$2"
      install_packages "$2"
      create_user
      python3 -m venv "$PREFIX"
      [[ $2 == none ]] || install_rocm "$2"
      ;;
    "project 3")
      install_project "$3"
      [[ $2 == none ]] || check_rocm "$2"
      ;;
    *) fail "Usage: install.sh base GPU, or install.sh project GPU EXTRAS" ;;
  esac
}

# The tests source this file, and call single steps.
if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
  main "$@"
fi
