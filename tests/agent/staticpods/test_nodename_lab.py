"""Renaming a real, standalone kubelet."""

from tests.agent.staticpods.lab import Agent, containers
from tests.lab.nodes.node import CLUSTER_CA, Node, pod
from tests.lab.nodes.processes import wait_until
from tests.lab.nodes.sandbox import Sandbox
from tests.lab.pki import make_ca

CLIENT = "/etc/kubernetes/pki/apiserver-kubelet-client"


def test_each_refusal_by_a_renamed_kubelet_is_explained_and_the_fix_works(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        node, ca = Node(sandbox, "web"), make_ca()
        node.write(CLUSTER_CA, ca.pem)
        node.start_kubelet()
        agent = Agent(node)
        agent.apply("--no-wait", nodename={"source": "FQDN"}, staticPods=[pod("app")])

        def host_says(text):
            def says():
                conditions = agent.get("hosts")["web"].get("status", {}).get("conditions", ())
                return any(text in condition["message"] for condition in conditions)

            wait_until(says, repr(text), interval=0.5)

        host_says("certificate is for web, not for web.lab.test")
        wait_until(lambda: "app-web.lab.test" in containers(node), "the pod under the new name")
        node.run("rm", "/var/lib/kubelet/pki/kubelet.crt", "/var/lib/kubelet/pki/kubelet.key")
        node.run("systemctl", "restart", "kubelet")

        host_says(f"as nobody (there is no {CLIENT}.crt")
        client = ca.leaf("client")
        node.write(f"{CLIENT}.key", client.key_pem, "0600")
        node.write(f"{CLIENT}.crt", client.pem)
        agent.cli("wait", "nodepool/all")
        assert agent.get("nodenames")["nodename"]["spec"]["nodename"] == "web.lab.test"
        assert list(agent.get("staticpodstatuses")) == ["app-web.lab.test"]
