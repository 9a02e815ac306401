# shellcheck shell=bash
# Prints, from the kernel's counters, the TCP bytes this host has sent (headers included) and its
# Soft-RoCE packets. Outside the lab all IP traffic counts as TCP: an RDMA adapter's is not part of it.

if [[ -f /lab/.boot ]]; then
  printf 'filter show dev %s egress\n' eth0 eth1 | tc -s -batch - |
    awk '$1 == "Sent" {bytes += $2} END {printf "%.0f ", bytes}'
  echo "$(</sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts)"
else
  nstat --ignore --noupdate --zeros IpExtOutOctets Ip6OutOctets |
    awk '/OutOctets/ {bytes += $2} END {printf "%.0f 0\n", bytes}'
fi
