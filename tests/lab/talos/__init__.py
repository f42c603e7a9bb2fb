"""A stand-in for Talos machines from 1.11 to 1.14, written from Talos's source.

Each machine serves gRPC over mutual TLS on a loopback address of its own, from the cluster's
thread. The real talosctl makes and validates the configs, and can talk to the machines.

    with TalosCluster(cluster) as talos:  # The lab's API server is optional.
        talos.add("cp-1", "controlplane", "v1.12.6")
        worker = talos.add("worker-1", cut_off_when=lambda config: "192.0.2.1" in config)
        talos.clock_scale = 0.01
        path.write_text(talos.talosconfig())
        ...  # Point the program under test at worker.address.
        assert talos.steps("worker-1") == ["ApplyConfiguration TRY"]
        assert talos.undrained_reboots == []

The knobs are the attributes of LabMachines and LabMachine.
"""

from tests.lab.talos.cluster import TalosCluster
from tests.lab.talos.machine import LabMachine
from tests.lab.talos.machines import DEFAULT_SCHEMATIC
from tests.lab.talos.server import Disconnect

__all__ = ["DEFAULT_SCHEMATIC", "Disconnect", "LabMachine", "TalosCluster"]
