"""What a running operator has used so far."""

import os
import time
from pathlib import Path

from tests.lab.operator import Operator

PATIENCE = 1800


def cpu_seconds(operator: Operator) -> float:
    fields = Path(f"/proc/{operator.child.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(operator: Operator) -> float:
    status = Path(f"/proc/{operator.child.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def await_rest(operator: Operator) -> None:
    spent = -1.0
    while cpu_seconds(operator) - spent > 0.05:
        spent = cpu_seconds(operator)
        time.sleep(3)
