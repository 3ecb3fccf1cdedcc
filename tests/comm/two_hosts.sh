#!/usr/bin/env bash
# Usage: two_hosts.sh RANKS_PER_HOST COMMAND...
# Runs a command under Open MPI on two hosts, which are network namespaces joined by a virtual cable,
# and then prints how many bytes the second host sent. Exits with 77 if it may not make them.
# The namespaces have no names and no way out, and end with this script.
set -euo pipefail
self=$(realpath "$0")
PATH=$PATH:/usr/sbin:/sbin

case $1 in
  --remote-shell) # what mpirun calls in place of ssh
    shift 2
    exec nsenter --target "$SECOND_HOST" --net --uts sh -c "$*"
    ;;
  --first-host) shift ;;
  *)
    isolate=(unshare --net --uts --pid --fork --kill-child --mount-proc)
    ((EUID == 0)) || isolate+=(--map-root-user)
    "${isolate[@]}" ip link add near type veth peer name far || exit 77
    exec "${isolate[@]}" "$self" --first-host "$@"
    ;;
esac

unshare --net --uts sleep infinity &
export SECOND_HOST=$!
while [[ $(readlink "/proc/$SECOND_HOST/ns/net") == "$(readlink /proc/self/ns/net)" ]]; do
  sleep 0.01
done
ip link add near type veth peer name far netns "$SECOND_HOST"
connect() {
  echo "hostname $1 && ip link set lo up && ip address add $3/24 dev $2 && ip link set $2 up"
}
sh -c "$(connect first near 192.0.2.1)"
"$self" --remote-shell second "$(connect second far 192.0.2.2)"

ranks=$1
shift
# mpirun splits this setting at spaces, which the script's own path may have.
cd "$(dirname "$self")"
mpirun --allow-run-as-root --host "192.0.2.1:$ranks,192.0.2.2:$ranks" --bind-to none \
  --wdir "$OLDPWD" -x OMP_NUM_THREADS=1 --mca mpi_yield_when_idle 1 \
  --mca plm_rsh_agent "./${self##*/} --remote-shell" --mca pml ob1 --mca btl self,tcp "$@"
awk '$1 == "near:" {print $2}' /proc/net/dev
