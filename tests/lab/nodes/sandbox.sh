# Usage: sandbox.sh DIRECTORY BUSYBOX BRIDGE_ADDRESS
# Process 1 of the sandbox. Leaves only DIRECTORY writable, and a bridge that leads nowhere.
set -eu
directory=$1 busybox=$2 address=$3
[ $$ = 1 ] || { echo "refusing to run outside a new namespace" >&2; exit 1; }

# Without `bind`, a remount would reach the machine's own file system.
while read -r _ _ _ _ mountpoint _; do
    case $mountpoint in
        /proc | /proc/* | /dev/pts) ;;
        *) mount -o remount,bind,ro "$(printf %b "$mountpoint")" ;;
    esac
done </proc/self/mountinfo
mount --bind "$directory" "$directory"
mount -o remount,bind,rw "$directory"
mount -o bind,ro /proc/sys /proc/sys

mount -o bind,ro "$directory/scratch/hosts" /etc/hosts
[ ! -e /etc/resolv.conf ] || mount -o bind,ro "$directory/scratch/resolv.conf" /etc/resolv.conf
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm

"$busybox" ip link set lo up
"$busybox" ip link add lab type bridge
# Left to itself, a bridge takes the lowest address of its ports, and changes it as nodes join.
"$busybox" ip link set lab address 02:00:00:00:00:01
"$busybox" ip address add "$address" dev lab
"$busybox" ip link set lab up

echo ready
read -r _ || true
