"""How a command's result differs from the previous release's, beyond what the manual allows."""

import json
import re
from pathlib import Path

import yaml

from tests.compatibility.superset import lost

_PAGE = Path(__file__).parents[2] / "docs/compatibility.md"
# A pattern for a command line and what differs in it, and the words of the page that allow that.
_LISTED = {
    r"\.(message|cause|fix|detail)$": "The wording of messages",
    r"nodesmith plan .*\.hosts\[\]\.(causes\[\]|disruption)$": "come from a dry run",
    r"pages/control-plane.* \.pools\[\]\.diff\[\]\.after$": "`render` and `plan` mask more",
    r"pages/control-plane.* (the exit code|\.pools\[\]\.hosts\[\].*)$": "a host that would stall",
    r"--format cloud-init.* \.runcmd": "cloud-init's `runcmd`",
}
# A probe that fails for a moment on a busy machine moves these, in either release.
_OF_THE_MOMENT = r"get staticpods.*\.(resourceVersion|lastTransitionTime)$"


def unlisted(line, before, after):
    """Each result is an exit code and what was printed."""
    page = " ".join(_PAGE.read_text().split())
    allowed = [pattern for pattern, words in _LISTED.items() if words in page]
    allowed.append(_OF_THE_MOMENT)
    found = [("the exit code", before[0], after[0])] if before[0] != after[0] else []
    found += lost(_content(line, before[1]), _content(line, after[1]))
    return [one for one in found if not any(re.search(p, f"{line} {one[0]}") for p in allowed)]


def _content(line, output):
    if re.search(r"nodesmith (manifests|schema)", line):
        return dict.fromkeys(_names(_documents(output)), "there")
    if "--format cloud-init" in line:
        [config] = _documents(output)
        for file in config["write_files"]:
            if file["path"].endswith(".json"):
                file["content"] = json.loads(file["content"])
        return config
    if re.search(r"nodesmith (render|import)", line):
        return _documents(output)
    if "nodesmith completion" in line:
        return output
    if "-o json" in line:
        return json.loads(output)
    # The wording of the rest may change, but not the objects and files that they name.
    return dict.fromkeys(re.findall(r"\S+/[^\s;,`]+", output), "there")


def _documents(text):
    return list(yaml.load_all(text, yaml.CSafeLoader))


def _names(data):
    """The objects, alerts and fields that install manifests or a schema define."""
    if isinstance(data, dict):
        if "name" in data.get("metadata", ()) and "kind" in data:
            yield f"{data['kind']}/{data['metadata']['name']}"
        if "alert" in data:
            yield data["alert"]
        yield from data.get("properties", ())
    if isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _names(part)
