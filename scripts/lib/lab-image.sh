# shellcheck shell=bash
# Builds the lab's kernel and initial RAM disk from the distribution's packages, without root.

lab_modules=(virtio_pci virtio_console virtio_net 9p 9pnet_virtio overlay crc32_generic
  rdma_rxe rdma_ucm ib_uverbs smc tcp_diag unix_diag sch_netem sch_ingress cls_u32 act_gact
  crc32c_generic veth vxlan nft_ct nft_nat nft_chain_nat nft_redir tls
  xfrm_user esp4 aes_generic ctr ghash_generic gcm seqiv sha512_generic sha3_generic jitterentropy_rng drbg)

# Prints a version such as 6.12.57+deb12-amd64. The candidates serve Debian 12, Debian 13 and Ubuntu.
find_kernel_version() {
  local candidate
  for candidate in ${LAB_KERNEL:-linux-image-6.12-amd64 linux-image-amd64 linux-image-generic}; do
    apt-cache depends "$candidate" 2>/dev/null |
      sed -n 's/^ *Depends: linux-image-\([0-9]\)/\1/p' | grep -m1 . && return
  done
  return 1
}

# Ubuntu ships the modules apart from the image.
unpack_kernel() {
  local version=$1 package
  for package in linux-{image,modules,modules-extra}-"$version"; do
    apt-cache show "$package" 2>/dev/null | grep '^Filename:' >/dev/null || continue
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package"
    dpkg-deb -x "$package"_*.deb kernel
  done
  [[ -d kernel/lib/modules ]] || ln -s usr/lib kernel/lib
  [[ -d kernel/usr/lib/modules ]] || { mkdir -p kernel/usr/lib && ln -s ../../lib/modules kernel/usr/lib/; }
  depmod -b "$PWD/kernel" "$version"
}

# A module that this kernel has built in, or no longer has, is left out.
copy_modules() {
  local version=$1 module name
  for module in "${lab_modules[@]}"; do
    modprobe -q -d "$PWD/kernel" -S "$version" --show-depends "$module" || true
  done | awk '$1 == "insmod" && !seen[$2]++ {print $2}' | while read -r module; do
    name=$(basename "${module%.ko*}").ko
    case $module in
      *.zst) zstd -dcq "$module" ;;
      *) xz -dcf "$module" ;;
    esac >"initrd/modules/$name"
    echo "$name" >>initrd/modules/order
  done
}

write_init() {
  cat >initrd/init <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in $(cat /modules/order); do insmod /modules/$module; done
mount -t 9p -o ro,trans=virtio,msize=512000,cache=loose host /host
mount -t tmpfs tmpfs /upper && mkdir /upper/data /upper/work
mount -t overlay -o lowerdir=/host,upperdir=/upper/data,workdir=/upper/work overlay /root
mkdir -p /root/lab && mount -t 9p -o trans=virtio,msize=512000,cache=none share /root/lab
exec switch_root /root /bin/bash /lab/.boot
INIT
  chmod +x initrd/init
}

build_image() (
  local image=$1 version work
  version=$(find_kernel_version) || { update_package_lists && version=$(find_kernel_version); } ||
    fail "found no kernel package; name one in LAB_KERNEL"
  echo "Building the lab's image from Linux $version" >&2
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work" || exit
  mkdir -p "$image" initrd/{bin,modules,dev,host,upper,root}
  unpack_kernel "$version"
  copy_modules "$version"
  write_init
  cp "$(command -v busybox)" initrd/bin/
  cp "kernel/boot/vmlinuz-$version" "$image/vmlinuz"
  (cd initrd && find . | cpio -o -H newc -R 0:0 --quiet) >"$image/initrd.$$"
  mv "$image/initrd.$$" "$image/initrd"
)
