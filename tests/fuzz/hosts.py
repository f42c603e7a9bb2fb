"""Fuzz checks of the files that a Linux host already has."""

from nodesmith.api.reasons import Fault
from nodesmith.config.linux import syntax
from nodesmith.config.linux.facts import HostFacts, MemoryTree
from nodesmith.config.linux.render import render
from nodesmith.config.linux.syntax import Syntax
from tests.agent.hosts import config
from tests.lab.pki import make_ca

CA = make_ca().pem
CONFIG = config(
    nameservers=["192.0.2.53"],
    timeServers=["ntp.example"],
    sysctls={"vm.swappiness": "1", "net.ipv4.conf.*.rp_filter": "2"},
    kernelModules=[{"name": "nbd", "parameters": ["a=1"]}],
    kernelArguments=["iommu=pt"],
    units=[{"name": "a", "dropins": [{"name": "1.conf", "content": "[Service]\nNice=1"}]}],
    mirrors={"*": ["https://m.example"], "a.example": ["https://m.example"]},
    trust={"system": CA, "registries": {"a.example": CA}, "distrust": make_ca("Old").pem},
    proxy={"https": "http://proxy.example"},
    kubelet={"config": {"maxPods": 9}},
)
FILES = {
    "/etc/os-release": 'ID=ubuntu\nID_LIKE="debian"\n',
    "/etc/resolv.conf": "# a\nnameserver 192.0.2.1\nsearch a b\n",
    "/etc/chrony/chrony.conf": "pool a iburst\ninclude /etc/chrony/*.d\nconfdir /etc/chrony/d\n",
    "/etc/sysctl.d/99-z.conf": "-vm/swappiness = 2\nnet.ipv4.conf.[ab]*.rp_filter=1\n",
    "/etc/modprobe.d/z.conf": "options nbd a=2\nblacklist b\n",
    "/etc/default/grub.d/zzz.cfg": 'export GRUB_CMDLINE_LINUX_DEFAULT="quiet"\n',
    "/etc/systemd/system/a.service.d/2.conf": '[Service]\nNice=2\nEnvironment="A=b" \\\n C=d\n',
    "/etc/ca-certificates.conf": "# a\nmozilla/a.crt\n!mozilla/b.crt\n",
    "/etc/containerd/config.toml": 'version = 2\nimports = ["/etc/containerd/*.d"]\n'
    '[plugins."io.containerd.grpc.v1.cri".registry]\nconfig_path = "/etc/containerd/certs.d"\n',
    "/etc/containerd/certs.d/a.example/hosts.toml": 'server = "https://a"\nca = ["/a"]\n'
    '[host."https://b"]\ncapabilities = ["pull"]\nca = "b"\n',
    "/var/lib/kubelet/config.yaml": "kind: KubeletConfiguration\nmaxPods: 1\n",
}
K3S_FILES = {
    "/etc/systemd/system/k3s.service": "[Service]\nExecStart=/bin/k3s \\\n server '-d' /k\n",
    "/etc/rancher/k3s/config.yaml": "kubelet-arg+: [max-pods=1]\ndocker: false\n",
    "/etc/rancher/k3s/registries.yaml": "mirrors: {a.example: {endpoint: [https://b]}}\n"
    "configs: {a.example: {tls: {ca_file: /a}}}\n",
}
SEEDS = [f"# {path}\n{text}" for path, text in (FILES | K3S_FILES).items()]
WANTED = {
    Syntax.LINES: {"a": ["b"]},
    Syntax.SELECTION: {"a": False},
    Syntax.PEM: {CA.strip(): True},
}


def host_file(data):
    """The first line names the file that the rest replaces."""
    head, _, content = data.partition(b"\n")
    path = head.decode(errors="replace").removeprefix("# ")
    files = FILES | (K3S_FILES if path in K3S_FILES else {})
    if path not in files:
        return False
    tree = MemoryTree({name: text.encode() for name, text in files.items()} | {path: content})
    try:
        return bool(render(CONFIG, HostFacts(tree)).files)
    except Fault:
        return False


def shared_file(data):
    """An edit says what was wanted, and can be taken back. The first byte chooses the syntax."""
    form, content = list(Syntax)[sum(data[:1]) % len(Syntax)], data[1:]
    try:
        before = syntax.load(form, content)
    except ValueError:
        return False
    wanted = before | WANTED.get(form, {"a": {"b": 1}})
    written = syntax.edit(form, content, wanted)
    assert syntax.load(form, written) == wanted
    assert syntax.without_our_edits(form, content, written, written) == content
    return True
