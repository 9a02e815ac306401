# shellcheck shell=bash
# An emulated aarch64 machine with a real kernel: QEMU's user mode has no sock_diag, seccomp or io_uring.

: "${repository:?comes from common.sh}" "${toolchains:?comes from toolchain.sh}"
arm_packages=(bash dash coreutils util-linux mount iproute2 kmod libgcc-s1 libc-bin)
arm_modules=(ipv6 tcp_diag unix_diag)

# apt, with lists and downloads of its own in the current folder.
arm_apt() {
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
    -o Dir::State="$PWD" -o Dir::State::status=/dev/null -o Dir::Cache="$PWD" -o Debug::NoLocking=1 "$@"
}

# Leaves the files `vmlinuz` and `root.cpio`, from the distribution's packages, in a folder.
build_arm_image() (
  local image=$1 kernel=$2 work package version
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work" || exit
  mkdir -p lists/partial archives/partial root/{usr/{bin,sbin,lib},dev,proc,sys,tmp,modules} "$image"
  ln -s usr/{bin,sbin,lib} root/
  arm_apt update
  arm_apt install --download-only --no-install-recommends "${arm_packages[@]}" >/dev/null
  for package in archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x -C root --keep-directory-symlink --exclude ./usr/share
  done
  # A meta-package names the image, and on Ubuntu that names the modules.
  arm_apt install --download-only --no-install-recommends "$kernel" >/dev/null
  for package in archives/linux-{image,modules}-*.deb; do
    [[ ! -f $package ]] || dpkg-deb -x "$package" kernel
  done
  [[ -d kernel/lib/modules ]] || ln -s usr/lib kernel/lib
  version=$(ls kernel/lib/modules)
  depmod -b kernel "$version"
  modprobe -qa -d kernel -S "$version" --show-depends "${arm_modules[@]}" |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' | nl -n rz |
    while read -r order module; do cp "$module" "root/modules/$order-${module##*/}"; done
  cp "kernel/boot/vmlinuz-$version" "$image/vmlinuz"
  archive root >"$image/root.new"
  mv "$image"/root.{new,cpio}
)

archive() (
  cd "$1" && find . | cpio -o -H newc -R 0:0 --quiet
)

write_arm_init() {
  cat <<INIT
#!/bin/bash
export PATH=/usr/sbin:/usr/bin CARGO_TARGET_DIR=/build
mount -t proc proc /proc && mount -t sysfs sys /sys && mount -t devtmpfs dev /dev
ln -s /proc/self/fd /dev/fd && chmod 1777 /tmp && chmod 755 /
for module in /modules/*; do insmod \$module 2>/dev/null; done
echo "Linux \$(uname -rm), with pages of \$(getconf PAGESIZE) bytes"
ulimit -n 65536
cd /build/release && ${*@Q} </dev/null 2>&1 | cat
echo "status \${PIPESTATUS[0]}"
INIT
}

# run_on_arm FOLDER COMMAND...: the folder's programs are the release build there. ARM_KERNEL is a
# kernel's meta-package, or the file of one that needs no modules.
run_on_arm() (
  local kernel=${ARM_KERNEL:-linux-image-cloud-arm64} package image work
  install_packages qemu-system-arm cpio kmod
  if [[ -f $kernel ]]; then package=linux-image-cloud-arm64; else package=$kernel; fi
  image=$toolchains/$package-$(cksum <<<"${arm_packages[*]} ${arm_modules[*]}" | cut -d' ' -f1)
  [[ -f $image/root.cpio ]] || build_arm_image "$image" "$package"
  [[ -f $kernel ]] || kernel=$image/vmlinuz
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work/root/build/release"
  find "$1" -maxdepth 1 -type f -executable -exec cp -t "$work/root/build/release" {} +
  write_arm_init "${@:2}" | install /dev/stdin "$work/root/init"
  archive "$work/root" | cat "$image/root.cpio" - >"$work/initrd"
  # The end of process 1 is a panic, which ends QEMU.
  timeout --foreground "${ARM_TIMEOUT:-7200}" qemu-system-aarch64 -machine virt -cpu neoverse-n1 -smp 2 -m 3G \
    -nodefaults -display none -no-reboot -serial stdio -kernel "$kernel" -initrd "$work/initrd" \
    -append "loglevel=0 panic=-1 mitigations=off norandmaps init_on_alloc=0" </dev/null | tee "$work/console"
  grep -q '^status 0' "$work/console"
)
