"""Runs a command, and writes its wall time, CPU time and peak memory to a file.

It is a process of its own, and a small one, because Linux counts a parent's memory in the peak of
its child.
"""

import os
import sys
import time

if __name__ == "__main__":
    report, *command = sys.argv[1:]
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    figures = f"{wall} {cpu} {usage.ru_maxrss / 1024}"
    os.write(os.open(report, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), figures.encode())
    sys.exit(os.waitstatus_to_exitcode(status))
