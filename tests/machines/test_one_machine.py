"""One Debian machine with real systemd, from its first config to the agent's removal, in order."""

import pytest
import yaml

from tests.harness import resource
from tests.lab.agents import UNIT
from tests.lab.nodes.processes import wait_until
from tests.lab.pki import make_ca
from tests.lab.vm.agent import NODESMITH, host_status, nodesmith, start_agent
from tests.lab.vm.debian import TIMESYNCD_PACKAGE
from tests.lab.vm.machine import VirtualMachine

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]

UNITS = "/etc/systemd/system"
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "systemd",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}
# Each of these would win over what release 0.1.0 wrote.
SITE = {
    "/etc/sysctl.d/zz-site.conf": "vm.swappiness = 77\n",
    f"{UNITS}/containerd.service.d/http-proxy.conf": "[Service]\n"
    "Environment=HTTPS_PROXY=http://127.0.0.1:1\n",
    "/etc/chrony/sources.d/site.sources": "server 127.0.0.99 iburst\n",
    "/etc/systemd/network/90-lab.network.d/dns.conf": "[Network]\nDNS=127.0.0.98\n",
    "/etc/old.conf": "old\n",
    f"{UNITS}/noisy.service": "[Service]\nExecStart=sleep infinity\n"
    "[Install]\nWantedBy=multi-user.target\n",
    "/var/lib/kubelet/config.yaml": yaml.safe_dump(KUBELET),
}
LIMITS = {"name": "10-limits.conf", "content": "[Service]\nLimitMEMLOCK=4242\n"}
SETTINGS = {
    "trust": {"system": ["corp"]},
    "sysctls": {"vm.swappiness": "7", "net.ipv4.conf.*.arp_announce": "2"},
    "kernelModules": [{"name": "dummy", "parameters": ["numdummies=2"]}],
    "nameservers": ["127.0.0.77"],
    "searchDomains": ["corp.test"],
    "timeServers": ["127.0.0.88"],
    "proxy": {"https": "http://user:p%25ss@127.0.0.1:2", "noProxy": ["corp.test"]},
    "kubelet": {"config": {"maxPods": 77}},
    "files": [
        {"path": "/etc/app.conf", "content": "a\n", "owner": "daemon", "group": "adm"},
        {"path": "/etc/old.conf", "absent": True},
    ],
    "units": [{"name": "containerd", "dropins": [LIMITS]}, {"name": "noisy", "mask": True}],
}
CA = make_ca("Corp Root")
BASE = [
    resource("Host", "vm", {"root": "/"}),
    resource("NodePool", "all", {"hosts": {"selector": {}}}),
    resource("TrustBundle", "corp", {"sources": [{"inline": CA.pem}]}),
]
LISTING = (
    "find /etc /boot/grub/grub.cfg /usr/local /var/lib/kubelet/config.yaml"
    r" -printf '%p %m %U:%G %l\n' -type f -exec cksum {} + | sort"
)


def layer(name, **spec):
    return resource("MachineConfig", name, {"pools": ["all"], **spec})


def apply(vm, *objects, wait=True):
    flags = ["--timeout=10m"] if wait else ["--no-wait"]
    return nodesmith(vm, "apply", "-f", "-", "--yes", *flags, objects=objects, check=False)


def wait_for_reason(vm, reason):
    def has_it():
        return any(condition["reason"] == reason for condition in host_status(vm)["conditions"])

    wait_until(has_it, reason, 600, interval=5)


def effects(vm):
    """What each program says for itself."""
    containerd = f"/proc/{vm.main_pid('containerd')}"
    return {
        "swappiness": vm.read("/proc/sys/vm/swappiness").strip(),
        "arp": vm.read("/proc/sys/net/ipv4/conf/lo/arp_announce").strip(),
        "dummies": vm.shell("ls /sys/class/net").count("dummy"),
        "proxy": vm.shell(f"tr '\\0' '\\n' <{containerd}/environ | grep ^HTTPS_PROXY").strip(),
        "limited": "4242" in vm.read(f"{containerd}/limits"),
        "time": vm.shell("chronyc -c -N sources | cut -d, -f3 | grep ^127").split(),
        "every name": "~." in vm.shell("resolvectl domain"),
        "pods": vm.shell("curl -sk https://127.0.0.1:10250/configz | grep -o 'maxPods[^,]*'")[9:-1],
        "noisy": vm.main_pid("noisy") != 0,
        "old": vm.exists("/etc/old.conf"),
        "ca": CA.pem in vm.read("/etc/ssl/certs/ca-certificates.crt"),
    }


IN_EFFECT = {
    "swappiness": "7",
    "arp": "2",
    "dummies": 2,
    "proxy": "HTTPS_PROXY=http://user:p%25ss@127.0.0.1:2",
    "limited": True,
    "time": ["127.0.0.88"],
    "every name": True,
    "pods": "77",
    "noisy": False,
    "old": False,
    "ca": True,
}


@pytest.fixture(scope="module")
def vm(tmp_path_factory, tarball):
    with VirtualMachine(tmp_path_factory.mktemp("vm"), mounts=tarball) as vm:
        for path, text in SITE.items():
            vm.write(path, text)
        vm.shell(
            "systemctl daemon-reload; systemctl restart systemd-sysctl systemd-networkd chrony;"
            " systemctl enable --now containerd kubelet noisy"
        )
        wait_until(lambda: vm.run("curl", "127.0.0.1:10248/healthz", check=False).stdout, "it", 300)
        start_agent(vm)
        vm.before = vm.shell(LISTING).splitlines(), effects(vm)
        yield vm


def test_each_program_confirms_its_setting_though_a_site_file_would_win(vm):
    assert all(vm.before[1][name] != value for name, value in IN_EFFECT.items())
    done = apply(vm, *BASE, layer("settings", **SETTINGS))
    assert done.returncode == 0, done.stdout + done.stderr
    assert effects(vm) == IN_EFFECT
    assert vm.shell("stat -c %U:%G /etc/app.conf") == "daemon:adm\n"
    loaded = {claim["path"] for claim in host_status(vm)["evidence"] if claim["level"] == "Loaded"}
    assert loaded == {
        "system",
        "sysctls",
        "kernelModules",
        "dns",
        "time",
        "proxy",
        "kubelet",
        "units",
    }
    assert "p%25ss" not in vm.journal("-u", UNIT)


def test_a_lookup_goes_to_our_nameserver_and_not_to_the_links(vm):
    for address, answer in (("127.0.0.77", "127.1.1.77"), ("127.0.0.98", "127.1.1.98")):
        serve = f"-k -z -R -h --pid-file -a {address} --address=/test/{answer}"
        vm.run("systemd-run", "dnsmasq", *serve.split())
    found = wait_until(lambda: vm.run("getent", "hosts", "a.test", check=False).stdout, "a name")
    assert found.split()[0] == "127.1.1.77"


def test_a_source_that_is_added_to_the_running_chrony_stalls_the_host(vm):
    vm.run("chronyc", "add", "server", "127.0.0.66")
    vm.run("systemctl", "restart", UNIT)  # or it would ask again only in five minutes
    wait_for_reason(vm, "Overridden")
    assert "127.0.0.66" in host_status(vm)["cause"]["seen"]
    vm.run("chronyc", "delete", "127.0.0.66")
    wait_for_reason(vm, "Loaded")


def test_a_reboot_brings_the_kernel_arguments_and_keeps_every_setting(vm):
    apply(vm, layer("boot", kernelArguments=["iommu=pt"]), wait=False)
    wait_for_reason(vm, "RebootPending")
    assert vm.exists("/run/reboot-required")
    vm.reboot()
    wait_for_reason(vm, "Loaded")
    assert "iommu=pt" in vm.read("/proc/cmdline").split()
    assert effects(vm) == IN_EFFECT
    assert not host_status(vm).get("repaired"), "the boot itself kept them"


def test_a_power_cut_in_the_middle_of_a_change_is_undone_and_the_change_then_made(vm):
    # The unit blocks the first change, at a moment when every file is in place.
    script = "cat /etc/step >>/var/lib/steps; sync; test -e /var/lib/cut || sleep infinity"
    unit = f"[Service]\nType=oneshot\nExecStart=sh -c '{script}'\n"
    vm.shell("echo old >/etc/step; sync")
    vm.write("/run/systemd/system/step.service", unit)
    vm.write("/usr/lib/systemd/system/step.service", unit)
    vm.run("systemctl", "daemon-reload")
    step = {"path": "/etc/step", "content": "new\n", "onChange": {"restart": ["step"]}}
    apply(vm, layer("step", files=[step]), wait=False)
    wait_until(lambda: vm.exists("/var/lib/steps"), "the change to begin", 600, interval=2)
    vm.shell("touch /var/lib/cut; sync /var/lib/cut /var/lib")
    vm.cut_power()
    vm.power_on()
    # Until the agent is up, `wait` would rightly say that none is running.
    wait_until(lambda: "old" in vm.read("/var/lib/steps"), "the agent's undo", 600, interval=2)
    nodesmith(vm, "wait", "nodepool/all", "--timeout=10m")
    assert vm.read("/var/lib/steps").split() == ["new", "old", "new"]
    assert effects(vm) == IN_EFFECT


def test_an_uninstall_leaves_the_disk_and_the_programs_as_they_were(vm):
    vm.run("systemctl", "stop", UNIT)
    vm.run(NODESMITH, "agent", "--uninstall", timeout=900)
    assert vm.read("/etc/step") == "old\n"
    vm.run("rm", "/etc/step")
    assert (vm.shell(LISTING).splitlines(), effects(vm)) == vm.before


def test_timesyncd_confirms_its_servers_over_a_later_drop_in(vm):
    vm.shell(f"dpkg --remove chrony; dpkg --install {TIMESYNCD_PACKAGE}")
    vm.write("/etc/systemd/timesyncd.conf.d/site.conf", "[Time]\nNTP=127.0.0.99\n")
    objects = [*BASE, layer("settings", timeServers=["127.0.0.88"]), layer("boot"), layer("step")]
    vm.shell("rm -rf /var/lib/nodesmith")
    start_agent(vm)
    done = apply(vm, *objects)
    assert done.returncode == 0, done.stdout + done.stderr
    assert vm.shell("timedatectl show-timesync --value -p SystemNTPServers") == "127.0.0.88\n"
