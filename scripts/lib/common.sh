# shellcheck shell=bash
# Paths and installation, shared by the scripts.

script=$(realpath "$0")
repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck disable=SC2034
release=$(cd "$repository" && realpath -m "${CARGO_TARGET_DIR:-target}/release")
export PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH:/usr/sbin:/sbin

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

is_installed() {
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

update_package_lists() {
  as_root apt-get update -qq
}

install_packages() {
  local package missing=()
  for package; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  command -v apt-get >/dev/null || fail "needs Debian or Ubuntu, to install: ${missing[*]}"
  echo "Installing ${missing[*]}" >&2
  update_package_lists
  # Run level 1 enables no service, so the servers we install are not started.
  as_root env DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

has_recent_rust() {
  local needed found
  needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$repository/Cargo.toml")
  found=$(cargo --version 2>/dev/null) || return 1
  dpkg --compare-versions "$(cut -d' ' -f2 <<<"$found")" ge "$needed"
}

install_rust() {
  has_recent_rust && return
  if command -v rustup >/dev/null; then
    rustup toolchain install stable
    export RUSTUP_TOOLCHAIN=stable
  else
    install_packages curl ca-certificates
    curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path
  fi
  hash -r
}

install_build_tools() {
  install_packages build-essential pkg-config libclang-dev libibverbs-dev librdmacm-dev
  install_rust
}

build_release() {
  (cd "$repository" && cargo build --release "$@")
}

# Gives this script a lab of its own, which goes down when the script ends.
use_private_lab() {
  LAB_DIR=$(mktemp -d /tmp/rsrust-lab-XXXXXX)
  export LAB_DIR
  trap '"$repository/scripts/lab" down; rm -rf "$LAB_DIR"' EXIT
}

# Prints the comment at the top of the script.
usage() {
  sed -n '2,/^set /s/^# \?//p' "$script" >&2
  exit 2
}
