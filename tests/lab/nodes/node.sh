# Usage: node.sh ROOT NAME PUBLIC_ROOTS
# Process 1 of a node. Mounts the node's own directories from ROOT over the usual paths.
set -eu
root=$1 name=$2 roots=$3
[ $$ = 1 ] || { echo "refusing to run outside a new namespace" >&2; exit 1; }

echo "$name" >/proc/sys/kernel/hostname

# Covering the inherited cgroup mounts is not enough: the kubelet finds them in mountinfo.
umount -R /sys/fs/cgroup
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
    mountpoint=/sys/fs/cgroup/${controllers#name=}
    case $controllers in
        "") mkdir "${mountpoint}unified" && mount -t cgroup2 cgroup2 "${mountpoint}unified" ;;
        name=*) mkdir "$mountpoint" && mount -t cgroup -o "none,$controllers" cgroup "$mountpoint" ;;
        *) mkdir "$mountpoint" && mount -t cgroup -o "$controllers" cgroup "$mountpoint" ;;
    esac
done </proc/self/cgroup

mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mkdir -p /run/lab /run/systemd/system

# Only net.* belongs to a namespace, so only that stays writable. The kubelet insists on six
# machine-wide values: it is shown ordinary files that hold them.
mkdir /run/lab/net
mount --bind /proc/sys/net /run/lab/net
mount -o bind,ro /proc/sys /proc/sys
mount --move /run/lab/net /proc/sys/net
pretend() {
    echo "$2" >"/run/lab/${1##*/}"
    mount --bind "/run/lab/${1##*/}" "/proc/sys/$1"
}
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/keys/root_maxbytes 25000000
pretend kernel/random/boot_id "$(cat /proc/sys/kernel/random/uuid)"
mount --bind /dev/null /dev/kmsg
[ ! -e /proc/sysrq-trigger ] || mount --bind /dev/null /proc/sysrq-trigger

mount -o bind,ro "$roots" /usr/share/ca-certificates
for directory in ${BORROWED:-}; do
    mount -o bind,ro "$directory" "$root$directory"
done
for directory in /var/lib /var/log /var/tmp /usr/local /etc; do
    mount --rbind "$root$directory" "$directory"
done
mount --make-rshared /

echo ready
exec >/dev/null
while :; do
    sleep 3600 &
    wait || true
done
