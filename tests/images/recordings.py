"""What the real CDI controller and importer were seen to do."""

import json

from tests.lab import upstream

SCENARIOS = [
    f"{story}-{storage}"
    for story in ("success", "crashloop", "checksum", "nocm")
    for storage in ("plain", "csi")
]
PHASES = [
    *("", "Pending", "PVCBound", "WaitForFirstConsumer", "PendingPopulation", "ImportScheduled"),
    *("ImportInProgress", "CloneScheduled", "CloneInProgress", "CSICloneInProgress"),
    *("SnapshotForSmartCloneInProgress", "SmartClonePVCInProgress", "PrepClaimInProgress"),
    *("CloneFromSnapshotSourceInProgress", "RebindInProgress", "ExpansionInProgress"),
    *("NamespaceTransferInProgress", "UploadScheduled", "UploadReady", "Paused", "Succeeded"),
    *("Failed", "Unknown"),
]


def read(name):
    return json.loads(upstream.require(f"traces/cdi/{name}.json").read_text())


def steps(scenario):
    """Each step's name, with its objects. The DataVolume comes first."""
    return {step["step"]: step["items"] for step in read(f"datavolume-{scenario}")["steps"]}
