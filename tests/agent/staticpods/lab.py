"""A real agent on a lab node, with its own store."""

import json

from tests.harness import resource
from tests.lab.nodes.processes import wait_until
from tests.lab.operator import SOURCE

STATE = "/var/lib/nodesmith"


class Agent:
    def __init__(self, node, source=SOURCE):
        self.node, self.source = node, source
        self.start()

    def start(self):
        self.daemon = self.node.start("nodesmith", "agent", name="agent", env=self._env())
        # Until then, `apply` would run the controllers itself.
        wait_until(lambda: not self.daemon.running or "is starting" in self.log(), "the agent")
        assert self.daemon.running, self.log()

    def restart(self):
        self.daemon.kill()
        self.start()

    def log(self):
        return self.daemon.output()

    def cli(self, *words, expect=0, **options):
        done = self.node.run(
            "nodesmith",
            *words,
            "--state",
            STATE,
            check=False,
            timeout=400,
            env=self._env(),
            **options,
        )
        said = done.stdout + done.stderr
        assert done.returncode == expect, f"{said}\n{self.log()}"
        return done

    def apply(self, *options, expect=0, **layer):
        """Makes this the pool's only layer, and returns all that `apply` said."""
        objects = [
            resource("Host", self.node.name, {"root": "/"}),
            resource("MachineConfig", "10-pods", {"pools": ["all"], **layer}),
            resource("NodePool", "all", {"hosts": {"selector": {}}}),
        ]
        text = "\n---\n".join(map(json.dumps, objects))
        done = self.cli("apply", "-f", "-", "--timeout=5m", *options, input=text, expect=expect)
        return done.stdout + done.stderr

    def get(self, kind):
        items = json.loads(self.cli("get", kind, "-A", "-o", "json").stdout)["items"]
        return {item["metadata"]["name"]: item for item in items}

    def _env(self):
        return {"PYTHONPATH": str(self.source)}


def containers(node):
    """The id of each pod's running container."""
    return {
        name: status["containerID"].removeprefix("containerd://")
        for name, pod in node.pods().items()
        for status in pod["status"].get("containerStatuses", ())
        if "running" in status["state"]
    }
