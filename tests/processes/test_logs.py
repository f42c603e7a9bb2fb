import json
import subprocess
import sys

SCRIPT = """
import logging, sys
from nodesmith.processes.logs import log_to_stderr
log_to_stderr("info", as_json=sys.argv[1] == "json")
log = logging.getLogger("nodesmith.test")
log.debug("unwanted")
url = "https://me:" + "hunter2@images.example/a"
try:
    raise ValueError(url)
except ValueError:
    log.exception("%s\\nforged \\x1b[2J", url, extra={"object": url})
"""


def logged(style):
    done = subprocess.run([sys.executable, "-c", SCRIPT, style], capture_output=True, text=True)
    assert "hunter2" not in done.stderr
    return done.stderr


def test_an_entry_is_one_json_object_with_no_credential():
    entry = json.loads(logged("json"))
    assert (entry["level"], entry["object"]) == ("error", "https://REDACTED@images.example/a")
    assert "ValueError" in entry["exception"]


def test_text_from_elsewhere_starts_no_line_and_drives_no_terminal():
    assert "/a\\nforged \\x1b[2J object=" in logged("text").splitlines()[0]
