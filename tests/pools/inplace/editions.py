"""Rollouts that are killed for real. Each brings many files, which all hold one number.

NODESMITH_KILLS sets how many kills of each sort there are.
"""

import os

from nodesmith.api.conditions import State, health

KILLS = int(os.environ.get("NODESMITH_KILLS", "1"))
PATHS = [f"/etc/killed/{number}" for number in range(20)]
THEIRS = dict.fromkeys(PATHS, "theirs")


def files(edition):
    return [{"path": path, "content": str(edition)} for path in PATHS]


def on_disk(root):
    """What the files hold. A file that is missing is an error."""
    return {(root / path.lstrip("/")).read_text() for path in PATHS}


def promised(obj, revisions):
    """What the files must hold if a Host or a pool is right to be Ready, or None if it is not."""
    if health(obj).state is not State.READY:
        return None
    [revision] = (one for one in revisions if one["metadata"]["name"] == obj["status"]["revision"])
    return {file["content"] for file in revision["spec"]["config"]["files"]}
