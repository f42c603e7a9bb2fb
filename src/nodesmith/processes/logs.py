"""The log of a long-running process: one line an entry, with credentials masked."""

import json
import logging
from datetime import UTC, datetime

from nodesmith.formats.redact import redact
from nodesmith.formats.terminal import printable

# What `logging` puts on every record. Anything else came through `extra`.
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), redact(record.getMessage())
        fields = {k: redact(str(v)) for k, v in vars(record).items() if k not in _STANDARD}
        trace = redact(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            head = {"time": time, "level": level, "logger": record.name, "message": message}
            return json.dumps(head | fields | ({"exception": trace} if trace else {}))
        details = "".join(f" {name}={value}" for name, value in fields.items())
        line = f"{time} {level:7} {message}{details}".replace("\n", "\\n")
        return printable(f"{line}\n{trace}".rstrip())


def log_to_stderr(level: str, *, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("nodesmith").setLevel(level.upper())
    logging.captureWarnings(True)
