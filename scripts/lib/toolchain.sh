# shellcheck shell=bash
# Builds for an old glibc, and for aarch64 on x86-64. What Debian lacks comes from conda-forge.

: "${repository:?comes from common.sh}" "${release:?}"
oldest_glibc=2.28
# Used where rustup has not added the target.
cross_rust=1.94.0
toolchains=${XDG_CACHE_HOME:-$HOME/.cache}/rsrust/toolchains

# Installs packages in a folder of their own, once, and prints its path.
from_conda() {
  local prefix=$toolchains/${1/=/-}
  if [[ ! -f $prefix/complete ]]; then
    command -v micromamba >/dev/null || fail "needs micromamba, to install: $*"
    echo "Installing $*" >&2
    rm -rf "$prefix"
    micromamba create -qy -p "$prefix" -c conda-forge "$@" >&2 || fail "cannot install $*"
    touch "$prefix/complete"
  fi
  echo "$prefix"
}

# Prints the root folder of the oldest glibc for a processor.
oldest_sysroot() {
  local prefix
  prefix=$(from_conda "sysroot_linux-${1/x86_64/64}=$oldest_glibc") || exit
  echo "$prefix/$1-conda-linux-gnu/sysroot"
}

# The RDMA libraries are opened at run time, so a build needs their headers and must not link this
# machine's copies.
use_rdma_headers_only() {
  local folder=$toolchains/pkgconfig name
  mkdir -p "$folder"
  for name in libibverbs librdmacm; do
    printf 'Name: %s\nDescription:\nVersion: %s\n' $name "$(pkg-config --modversion $name)" >"$folder/$name.new"
    cmp -s "$folder/$name".{new,pc} || mv "$folder/$name".{new,pc}
  done
  export PKG_CONFIG_LIBDIR=$folder PKG_CONFIG_PATH='' PKG_CONFIG_ALLOW_CROSS=1
}

use_cross_compilers() {
  local triple=$1-unknown-linux-gnu prefix
  install_packages "gcc-${1/_/-}-linux-gnu" "libc6-dev-$(debian_architecture "$1")-cross"
  export "BINDGEN_EXTRA_CLANG_ARGS_${triple//-/_}=-I/usr/$1-linux-gnu/include"
  [[ ! -d $(rustc --print target-libdir --target "$triple") ]] || return 0
  prefix=$(from_conda {"rust-std-$triple",rust}=$cross_rust) || exit
  export RUSTC=$prefix/bin/rustc
}

debian_architecture() {
  case $1 in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) fail "the processor must be x86_64 or aarch64, not $1" ;;
  esac
}

# cargo_for PROCESSOR SYSROOT COMMAND...: an empty SYSROOT stands for the compiler's own glibc.
cargo_for() (
  local processor=$1 sysroot=$2 triple=$1-unknown-linux-gnu variable flags=()
  variable=CARGO_TARGET_$(tr a-z- A-Z_ <<<"$triple")
  [[ $processor == "$(uname -m)" ]] || use_cross_compilers "$processor"
  use_rdma_headers_only
  export "${variable}_LINKER=$processor-linux-gnu-gcc"
  # gcc searches its own folders before those of a sysroot, unless told otherwise.
  [[ -z $sysroot ]] || flags=(-Clink-arg={--sysroot="$sysroot",-B"$sysroot/usr/lib64",-L"$sysroot/usr/lib64"})
  # Debian's libgcc_s needs a newer glibc, but each system brings its own.
  flags+=("-Clink-arg=-Wl,--allow-shlib-undefined")
  CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}")
  export CARGO_ENCODED_RUSTFLAGS
  cd "$repository" || exit
  cargo "$3" --target "$triple" "${@:4}"
)

# Prints where cargo_for leaves a release build.
release_for() {
  echo "${release%/*}/$1-unknown-linux-gnu/release"
}
