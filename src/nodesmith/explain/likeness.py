"""Tidies messages, and tells when two say the same thing about different objects."""

import re
from collections.abc import Collection

from nodesmith.api.kinds import Key
from nodesmith.api.reasons import Reason

# These are faults of a server, whichever of its files was asked for.
_OF_A_SERVER = frozenset(
    {
        Reason.UNKNOWN_AUTHORITY,
        Reason.INCOMPLETE_CHAIN,
        Reason.NAME_MISMATCH,
        Reason.CERTIFICATE_EXPIRED,
        Reason.INVALID_CERTIFICATE,
        Reason.HOST_NOT_FOUND,
        Reason.CONNECTION_FAILED,
        Reason.SERVER_ERROR,
        Reason.UNAUTHORIZED,
    }
)
_URL_PATH = re.compile(r"(://[^/\s\"]+)/[^\s\"]*")
_WORD = re.compile(r"/?[\w-]+(?:\.[\w-]+)*")
_SUBJECT = re.compile(r"[a-z]+[ /]([-\w.]+): ")
_SERVER = re.compile(r"https://(?:\w+@)?([-\w.:]+)[/\"]")


def without_subject(key: Key, message: str) -> str:
    """A message names its object, which is a stutter right under that object's name."""
    opening = _SUBJECT.match(message)
    return message[opening.end() :] if opening and opening[1] == key.name else message


def pasteable(advice: str, seen: str) -> str:
    """Advice to check a server, with the address that was seen filled in."""
    server = _SERVER.search(seen)
    command = "nodesmith check URL"
    return advice.replace(command, f"`nodesmith check https://{server[1]}`" if server else command)


def gist(reason: str, message: str, names: Collection[str]) -> str:
    """What is left of a message without the names of the objects that it is about."""
    if reason in _OF_A_SERVER:
        message = _URL_PATH.sub(r"\1", message)
    # A name such as "a" or "image" is also a word, unless it follows a slash.
    own = {f"/{name}" for name in names} | {name for name in names if not name.isalpha()}
    return _WORD.sub(lambda word: "*" if word[0] in own else word[0], message)
