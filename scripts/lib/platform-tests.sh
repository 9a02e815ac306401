# shellcheck shell=bash
# The differential cases on shared memory, on other platforms. Options go to the test program.

: "${repository:?comes from common.sh}"
# shellcheck source=scripts/lib/toolchain.sh
source "$repository/scripts/lib/toolchain.sh"
# shellcheck source=scripts/lib/arm-guest.sh
source "$repository/scripts/lib/arm-guest.sh"

on_one_host=(--skip rdma:: --test-threads 2)

# Makes $build/release, which the tests take for the release build.
make_build_folder() {
  build=$(mktemp -d)
  trap 'rm -rf "$build"' EXIT
  chmod 755 "$build"
  mkdir "$build/release"
}

# Runs a command that is like `cargo`, and prints the path of the test program.
build_differential() {
  "$@" test --no-run -p preload-tests --test differential --message-format json-render-diagnostics |
    grep -oP '"executable":"\K[^"]+/differential-[^"]+'
}

test_on_aarch64() {
  local sysroot differential
  install_build_tools
  sysroot=$(oldest_sysroot aarch64)
  cargo_for aarch64 "$sysroot" build --release -p rsrust-preload
  cargo_for aarch64 '' build --release -p preload-tests --bin probe
  differential=$(build_differential cargo_for aarch64 '')
  make_build_folder
  cp "$(release_for aarch64)"/{librsrust.so,probe} "$build/release"
  aarch64-linux-gnu-strip -o "$build/release/differential" "$differential"
  run_on_arm "$build/release" ./differential "${on_one_host[@]}" "$@"
}

# Makes a probe for the old glibc, and a script that starts it under that loader.
build_old_probe() {
  local processor=$1 sysroot=$2 libgcc=$3 newer=$repository/preload-tests/probe/sys/newer_glibc.c
  local compile=(cc -shared -fPIC -nostdlib "$newer" "-Wl,-soname,libnewer.so" -o)
  mkdir "$build"/{plain,preloaded}
  "${compile[@]}" "$build/plain/libnewer.so"
  "${compile[@]}" "$build/preloaded/libnewer.so" -DLEFT_TO_HOOKS
  cargo_for "$processor" "$sysroot" rustc --release -p preload-tests --bin probe -- \
    "-Clink-arg=$build/plain/libnewer.so"
  cp "$(release_for "$processor")/probe" "$build/probe"
  install /dev/stdin "$build/release/probe" <<PROBE
#!/bin/bash
[[ -z \${LD_PRELOAD:-} ]] && newer=plain || newer=preloaded
exec "$sysroot/lib64/ld-$oldest_glibc.so" --library-path "$sysroot/lib64:$libgcc/lib:$build/\$newer" "$build/probe" "\$@"
PROBE
}

# The shell and the other programs that a case starts keep this machine's glibc.
test_on_old_glibc() {
  local sysroot libgcc program differential
  install_packages iproute2
  sysroot=$(oldest_sysroot "$(uname -m)")
  libgcc=$(from_conda libgcc)
  make_build_folder
  SYSROOT=$sysroot "$repository/scripts/package" "$build" >/dev/null
  tar -xzf "$build"/*.tar.gz -C "$build" --strip-components 1
  for program in "$build"/bin/*; do
    "$sysroot/lib64/ld-$oldest_glibc.so" --library-path "$sysroot/lib64:$libgcc/lib" "$program" --help >/dev/null
  done
  cp "$build/lib/librsrust.so" "$build/release"
  build_old_probe "$(uname -m)" "$sysroot" "$libgcc"
  differential=$(build_differential cargo)
  CARGO_TARGET_DIR=$build "$differential" "${on_one_host[@]}" "$@"
}
