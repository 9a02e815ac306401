# shellcheck shell=bash
# Process 1 of a lab guest: sets the host up, then serves requests from scripts/lab.

: "${lab_host:?comes from the kernel command line}" "${lab_number:?}"
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8

mount_file_systems() {
  mount -t proc proc /proc
  mount -t sysfs sys /sys
  mount -t devtmpfs dev /dev
  mkdir -p /dev/shm /dev/pts
  mount -t tmpfs shm /dev/shm
  mount -t devpts pts /dev/pts
  mount -t tmpfs run /run
  ln -s /proc/self/fd /dev/fd
  ln -s fd/0 /dev/stdin
  ln -s fd/1 /dev/stdout
  ln -s fd/2 /dev/stderr
}

configure_network() {
  echo "$lab_host" >/proc/sys/kernel/hostname
  rm -f /etc/hosts /etc/resolv.conf
  printf '127.0.0.1 localhost\n::1 localhost\n192.0.2.1 a\n192.0.2.2 b\n' >/etc/hosts
  ip -batch - <<IP
link set lo up
link set eth0 mtu 9000 up
address add 192.0.2.$lab_number/24 dev eth0
address add fd00::$lab_number/64 dev eth0 nodad
link set eth1 mtu 9000 up
address add 10.1.0.$lab_number/24 dev eth1
link set eth2 mtu 9000 up
address add 10.2.0.$lab_number/24 dev eth2
IP
  # Soft-RoCE shares the interface's counters with TCP, so these filters count TCP alone.
  for interface in eth0 eth1; do
    tc -batch - <<TC
qdisc add dev $interface clsact
filter add dev $interface egress protocol ip u32 match ip protocol 6 0xff action ok
filter add dev $interface egress protocol ipv6 u32 match ip6 protocol 6 0xff action ok
TC
  done
  rdma link add rxe0 type rxe netdev eth0
  chmod 666 /dev/infiniband/*
}

run_job() {
  local job=/lab/.jobs/$1
  setsid bash "$job.sh" </dev/null >>"$job.out" 2>>"$job.err" 3<&- &
  echo $! >"/run/$1.pid"
  wait $!
  echo $? >"$job.status"
}

set -e
mount_file_systems
configure_network
ulimit -l unlimited -n 65536
exec 3<"$(echo /dev/vport*p1)"
set +e
: >"/lab/.ready-$lab_host"
while read -r request job <&3; do
  case $request in
    run) run_job "$job" & ;;
    stop) kill -KILL -- "-$(<"/run/$job.pid")" ;;
  esac
done
