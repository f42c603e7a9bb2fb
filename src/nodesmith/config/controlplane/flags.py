"""Each component's own flags, over kubeadm's layout of certificates and kubeconfigs."""

from pathlib import PurePosixPath

from nodesmith.api.controlplane import ETCD_METRICS_URL, ControlPlane
from nodesmith.config.errors import ConfigError

# The kubelet fills this in, so that one revision serves every host of a pool.
NODE_ADDRESS = "$(NODE_IP)"
LOOPBACK = "127.0.0.1"
LOCAL_ETCD = f"https://{LOOPBACK}:2379"

# A path is a value that names a file. The pod is given those files and no others.
Flags = dict[str, str | PurePosixPath]


def etcd(plane: ControlPlane, nodename: str) -> Flags:
    pki, members = PurePosixPath(plane.pki_directory, "etcd"), plane.etcd.members
    if members and nodename not in members:
        raise ConfigError(
            "controlPlane.etcd.members does not list this node", f"add {nodename} and its address"
        )
    if members:
        hosts = {name: f"[{ip}]" if ":" in ip else ip for name, ip in sorted(members.items())}
    else:  # the first service range is of the node's own address family
        ipv6 = ":" in plane.service_subnet.split(",")[0]
        hosts = {nodename: f"[{NODE_ADDRESS}]" if ipv6 else NODE_ADDRESS}
    client, peer = (f"https://{hosts[nodename]}:{port}" for port in (2379, 2380))
    return {
        "name": nodename,
        "data-dir": plane.etcd.data_directory,
        "advertise-client-urls": client,
        "listen-client-urls": f"{LOCAL_ETCD},{client}",
        "initial-advertise-peer-urls": peer,
        "listen-peer-urls": peer,
        "initial-cluster": ",".join(f"{name}=https://{host}:2380" for name, host in hosts.items()),
        "listen-metrics-urls": ETCD_METRICS_URL,
        "client-cert-auth": "true",
        "trusted-ca-file": pki / "ca.crt",
        "cert-file": pki / "server.crt",
        "key-file": pki / "server.key",
        "peer-client-cert-auth": "true",
        "peer-trusted-ca-file": pki / "ca.crt",
        "peer-cert-file": pki / "peer.crt",
        "peer-key-file": pki / "peer.key",
        "snapshot-count": "10000",
    }


def api_server(plane: ControlPlane) -> Flags:
    pki = PurePosixPath(plane.pki_directory)
    return {
        "advertise-address": NODE_ADDRESS,
        "secure-port": str(plane.port),
        # Otherwise open watches keep it from ending, and its successor from starting, for 30 s.
        "shutdown-send-retry-after": "true",
        "tls-cert-file": pki / "apiserver.crt",
        "tls-private-key-file": pki / "apiserver.key",
        "tls-min-version": "VersionTLS12",
        "profiling": "false",
        "client-ca-file": pki / "ca.crt",
        "authorization-mode": "Node,RBAC",
        "enable-admission-plugins": "NodeRestriction",
        "enable-bootstrap-token-auth": "true",
        "allow-privileged": "true",
        "service-cluster-ip-range": plane.service_subnet,
        "service-account-issuer": f"https://kubernetes.default.svc.{plane.dns_domain}",
        "service-account-key-file": pki / "sa.pub",
        "service-account-signing-key-file": pki / "sa.key",
        "etcd-servers": ",".join(plane.etcd.endpoints) or LOCAL_ETCD,
        "etcd-cafile": pki / "etcd/ca.crt",
        "etcd-certfile": pki / "apiserver-etcd-client.crt",
        "etcd-keyfile": pki / "apiserver-etcd-client.key",
        "kubelet-client-certificate": pki / "apiserver-kubelet-client.crt",
        "kubelet-client-key": pki / "apiserver-kubelet-client.key",
        "kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",
        "proxy-client-cert-file": pki / "front-proxy-client.crt",
        "proxy-client-key-file": pki / "front-proxy-client.key",
        "requestheader-client-ca-file": pki / "front-proxy-ca.crt",
        "requestheader-allowed-names": "front-proxy-client",
        "requestheader-extra-headers-prefix": "X-Remote-Extra-",
        "requestheader-group-headers": "X-Remote-Group",
        "requestheader-username-headers": "X-Remote-User",
    }


def controller_manager(plane: ControlPlane) -> Flags:
    pki = PurePosixPath(plane.pki_directory)
    flags: Flags = {
        **_client_of_api_server(plane, "controller-manager.conf", 10257),
        "controllers": "*,bootstrapsigner,tokencleaner",
        "use-service-account-credentials": "true",
        "service-account-private-key-file": pki / "sa.key",
        "root-ca-file": pki / "ca.crt",
        "client-ca-file": pki / "ca.crt",
        "requestheader-client-ca-file": pki / "front-proxy-ca.crt",
        "cluster-signing-cert-file": pki / "ca.crt",
        "cluster-signing-key-file": pki / "ca.key",
        "service-cluster-ip-range": plane.service_subnet,
        # It would make the default directory, on a file system that is read-only.
        "flex-volume-plugin-dir": "/tmp/volume-plugins",
    }
    if plane.pod_subnet:
        flags |= {"allocate-node-cidrs": "true", "cluster-cidr": plane.pod_subnet}
    return flags


def scheduler(plane: ControlPlane) -> Flags:
    return _client_of_api_server(plane, "scheduler.conf", 10259)


def _client_of_api_server(plane: ControlPlane, name: str, port: int) -> Flags:
    kubeconfig = PurePosixPath(plane.kubeconfig_directory, name)
    return {
        "kubeconfig": kubeconfig,
        "authentication-kubeconfig": kubeconfig,
        "authorization-kubeconfig": kubeconfig,
        "bind-address": LOOPBACK,
        "secure-port": str(port),
        "tls-min-version": "VersionTLS13",
        "profiling": "false",
        "leader-elect": "true",
    }
