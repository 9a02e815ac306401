# shellcheck shell=bash
# The last release, built from this repository's history, as a peer for tests and benchmarks.

: "${repository:?comes from common.sh}" "${release:?}"
older_commit=a61fef7

# Exports RSRUST_TEST_OLDER_LIBRARY, unless it is set already.
build_older_release() {
  [[ -z ${RSRUST_TEST_OLDER_LIBRARY:-} ]] || return 0
  local folder=${release%/*}/older-release
  export RSRUST_TEST_OLDER_LIBRARY=$folder/librsrust.so
  [[ $(cat "$folder/commit" 2>/dev/null) != "$older_commit" ]] || return 0
  git -C "$repository" cat-file -e "$older_commit^{commit}" ||
    fail "needs commit $older_commit: run git fetch --unshallow, or set RSRUST_TEST_OLDER_LIBRARY"
  rm -rf "$folder"
  mkdir -p "$folder/source"
  git -C "$repository" archive "$older_commit" | tar -x -C "$folder/source"
  (cd "$folder/source" && cargo build --release --locked --package rsrust-preload --target-dir target)
  mv "$folder/source/target/release/librsrust.so" "$folder"
  rm -rf "$folder/source"
  echo "$older_commit" >"$folder/commit"
}
