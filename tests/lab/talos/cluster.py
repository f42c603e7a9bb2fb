"""Machines that share a CA and a thread, and listen on loopback."""

import asyncio
import inspect
import socket
import threading
from contextlib import ExitStack
from functools import cache

import yaml

from tests.lab.cluster import free_port
from tests.lab.kubeapi import repeating
from tests.lab.parts import KUBERNETES_VERSION, program
from tests.lab.talos import config, credentials
from tests.lab.talos.kubelets import Kubelets
from tests.lab.talos.machines import LabMachines
from tests.lab.talos.server import Listener


class TalosCluster(LabMachines):
    """`kubernetes` is a lab Cluster, in which the machines then have Nodes."""

    def __init__(self, kubernetes=None, *, name="lab", kubernetes_version=KUBERNETES_VERSION):
        program("talosctl")
        super().__init__(kubernetes_version)
        self.name, self.kubernetes = name, kubernetes
        self.ca, self.port = credentials.talos_ca(), free_port()
        self.secrets = credentials.secrets_bundle(self.ca)
        self._generate = cache(self._generate)

    def __enter__(self):
        with ExitStack() as stack:
            self._loop = asyncio.new_event_loop()
            self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
            self._thread.start()
            stack.callback(self._stop)
            # This refuses connections, and keeps other clusters off the port during reboots.
            stack.enter_context(socket.socket()).bind(("127.0.0.1", self.port))
            if self.kubernetes:
                self._kubelets = Kubelets(self, self.kubernetes)
                stack.callback(self._kubelets.remove)
                stack.enter_context(repeating(self._kubelets.step))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()
        if self._failures:
            raise self._failures[0]

    def talosconfig(self, role="os:admin", *, expired=False, foreign=None, endpoints=None) -> str:
        """`foreign` is what comes from another CA: the "ca", the "client" certificate or "both"."""
        assert foreign in (None, "ca", "client", "both")
        other = credentials.talos_ca()
        return credentials.talosconfig(
            self.name,
            [member.address for member in self.members] if endpoints is None else endpoints,
            trusted=other if foreign in ("ca", "both") else self.ca,
            issuer=other if foreign in ("client", "both") else self.ca,
            role=role,
            expired=expired,
        )

    @property
    def kubeconfig(self) -> str:
        """Without Kubernetes, it names an address that refuses connections."""
        if self.kubernetes:
            found = yaml.safe_load(self.kubernetes.kubeconfig.read_text())
            cluster, user = found["clusters"][0]["cluster"], found["users"][0]["user"]
        else:
            pair = self.secrets["certs"]["k8s"]
            cluster = {"server": self._endpoint, "certificate-authority-data": pair["crt"]}
            user = {"client-certificate-data": pair["crt"], "client-key-data": pair["key"]}
        admin = f"admin@{self.name}"
        context = {"cluster": self.name, "namespace": "default", "user": admin}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": self.name, "cluster": cluster}],
            "users": [{"name": admin, "user": user}],
            "contexts": [{"name": admin, "context": context}],
            "current-context": admin,
        }
        return yaml.safe_dump(document, sort_keys=False)

    def run(self, function, *arguments):
        """Calls it on the cluster's thread, and waits."""
        if threading.current_thread() is self._thread:
            return function(*arguments)

        async def call():
            result = function(*arguments)
            return await result if inspect.iscoroutine(result) else result

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    # The rest runs on the cluster's thread, or starts and stops it.

    @property
    def _endpoint(self):
        return self.kubernetes.url if self.kubernetes else f"https://127.0.0.1:{self.port}"

    def _generate(self, role, version, installer, patch):
        shared = (self.name, self._endpoint, self.secrets)
        return config.generate(*shared, role, version, self.kubernetes_version, installer, patch)

    def _listen(self, machine):
        return Listener(machine)

    def _stop(self):
        self.before = self.after = None
        self.run(self._cancel)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _cancel(self):
        for machine in self.machines.values():
            machine.cancel_trial()
            machine.powered = False
            machine.listener.follow()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._loop.shutdown_default_executor()
