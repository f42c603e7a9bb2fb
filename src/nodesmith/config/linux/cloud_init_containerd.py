"""The scripts that make the containerd of an unknown image read our registry directories."""

import shlex

from nodesmith.config.linux.containerd_config import CERTS_D
from nodesmith.config.linux.runtimes import CONTAINERD

# Sets config_path in the CRI registry table where it is absent, empty or a list that starts with
# our directory. Inline mirrors and TLS settings exclude config_path, so such a file is left alone.
# A config of version 1 gets it twice, since containerd 2.0 to 2.2 read it under the newer name.
_EDIT = r"""
BEGIN { setting = "config_path = \"" dir "\""; images = "io.containerd.cri.v1.images" }
{ lines[NR] = $0 }
/^[ \t]*version[ \t]*=/ && !table { version = $0; sub(/^[^=]*=/, "", version) }
/^[ \t]*\[/ { table = $0 }
/^[ \t]*\[.*\.registry\.(mirrors\.|configs\..*\.tls)/ { keep = 1 }
/^[ \t]*\[plugins\..*cri.*\.registry\]/ { header = NR }
/^[ \t]*registry[ \t]*=[ \t]*[{]/ && table ~ /cri/ {
  inline = 1
  if (/mirrors|tls/) keep = 1
  else if (/config_path/) sub(/config_path[ \t]*=[ \t]*(""|'')/, setting, lines[NR])
  else sub(/[{]/, "{ " setting (/[{][ \t]*[}][ \t]*$/ ? " " : ","), lines[NR])
}
/^[ \t]*config_path[ \t]*=/ && table ~ /cri.*\.registry\]/ {
  if ($0 ~ /=[ \t]*(""|'')/ || index($0, dir ":")) old = NR; else keep = 1
}
END {
  if (!NR) { print "version = 2"; version = 2 }
  for (i = 1; i <= NR; i++) {
    if (keep || i != old) print lines[i]
    if (!keep && i == header) print setting
  }
  plugin = version + 0 > 2 ? images : version + 0 < 2 ? "cri" : "io.containerd.grpc.v1.cri"
  if (!keep && !header && !inline) print "[plugins.\"" plugin "\".registry]\n" setting
  if (!keep && plugin == "cri") print "[plugins.\"" images "\".registry]\n" setting
}
"""

# containerd itself judges the result, so that neither an import nor a spelling which awk misreads
# can stop it.
SET_CONFIG_PATH = f"""\
config={CONTAINERD.config}
mkdir -p "$(dirname $config)"
touch $config
umask 077
awk -v dir={CERTS_D} {shlex.quote(_EDIT)} $config >$config.new
fits() {{ dump=$(containerd -c $1 config dump) && ! echo "$dump" | grep -qF .registry.mirrors.; }}
if ! command -v containerd >/dev/null || fits $config.new; then
  cat $config.new >$config
fi
rm $config.new
"""

# Takes the manifest, the directory of originals and the names of our directories. Where containerd
# reads another place, it copies them there and lists the copies for the agent.
FOLLOW_CONFIG_PATH = rf"""
manifest=$1 originals=$2 ours={CERTS_D}
shift 2
command -v containerd >/dev/null || exit 0
fail() {{ echo "nodesmith: $1, so pulls lack their CAs and mirrors" >&2; exit 1; }}
theirs=$(containerd config dump | awk '/^[ \t]*\[/ {{ wanted = /cri.*\.registry\]/ }}
  wanted && $1 == "config_path" {{ sub(/^[^\/]*/, ""); sub(/\/?[:"\047].*/, ""); print; exit }}')
test "$theirs" != $ours || exit 0
case $theirs in
  "") fail "config_path cannot be set in {CONTAINERD.config} (see its mirrors, disabled_plugins)";;
  *[!-A-Za-z0-9_./]*) fail "containerd's config_path is not a plain path";;
esac
kept=$theirs
until test -d $kept; do kept=$(dirname $kept); done
mkdir -p $originals$kept $theirs
for name; do
  ! test -e "$theirs/$name" || fail "$theirs/$name is in the image already"
  cp -a "$ours/$name" $theirs/
  sed -i "s#\"$ours/#\"$theirs/#g" "$theirs/$name/hosts.toml"
  awk -v old="\"$ours/$name/" -v new="\"$theirs/$name/" 'index($0, old) == 1 {{
    copy = new substr($0, length(old) + 1); sub(/,?$/, ",", copy); print copy }} 1' \
    $manifest >$manifest.new
  mv $manifest.new $manifest
done
"""
