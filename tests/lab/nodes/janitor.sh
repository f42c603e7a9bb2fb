# Usage: janitor.sh SCRATCH CGROUP... -- COMMAND...
# Runs the sandbox, then removes what it leaves behind. The sandbox ends when its standard input
# closes, so this happens even if the test process is killed.
scratch=$1
shift
cgroups=
until [ "$1" = -- ]; do cgroups="$cgroups $1"; shift; done
shift

"$@"

for cgroup in $cgroups; do
    for _ in $(seq 100); do
        [ -d "$cgroup" ] || break
        find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1
    done
done
rm -rf --one-file-system "$scratch"
