"""The name of an image in a registry, read as Docker and containerd read it."""

import re
from dataclasses import dataclass
from typing import Self

DOCKER_HUB = "docker.io"
DIGEST = r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}"
MAX_LENGTH = 512

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_HOST = re.compile(rf"({_LABEL}(\.{_LABEL})*|\[[0-9a-f:]+\])(:(?P<port>[1-9][0-9]{{0,4}}))?")
_WORD = r"[a-z0-9]++(([._]|__|-+)[a-z0-9]++)*"
_REPOSITORY = re.compile(rf"{_WORD}(/{_WORD})*")
_TAG = re.compile(r"[A-Za-z0-9_][-A-Za-z0-9_.]{0,127}")
_FORM = "write HOST[:PORT]/NAME:TAG, or HOST[:PORT]/NAME@sha256:HEX"


@dataclass(frozen=True)
class ImageAddress:
    host: str  # with its port, if the name has one
    repository: str
    tag: str | None = None
    digest: str | None = None  # with both, the tag is only a remark

    @classmethod
    def parse(cls, text: str) -> Self:
        """Fills in Docker's defaults. An error never repeats the text, which may hold a login."""
        if len(text) > MAX_LENGTH:
            raise ValueError(f"has {len(text)} characters; use at most {MAX_LENGTH}")
        text = re.sub(r"^(docker|oci)://", "", text.strip())
        if "://" in text:
            raise ValueError(f"is a URL, and a registry is always reached by HTTPS; {_FORM}")
        name, at, digest = text.partition("@")
        if at and not re.fullmatch(DIGEST, digest):
            raise ValueError(f"has no digest after its @, and may hold no login; {_FORM}")
        host, slash, path = name.partition("/")
        if not slash or not (host == "localhost" or re.search(r"[.:A-Z]", host)):
            host, path = DOCKER_HUB, name
        elif not re.search(r"[.:]", host) and host.lower() != "localhost":
            # Once in lower case it would be a user on Docker Hub, which would get the login.
            raise ValueError(
                "starts with capitals; give the registry's port, as in HOST:443/NAME, or write a "
                "name on Docker Hub in lower case"
            )
        host = hub_as_one(host.lower())
        repository, colon, tag = path.partition(":")
        if not (found := _HOST.fullmatch(host)) or int(found["port"] or 1) > 65535:
            raise ValueError(f"does not start with a registry's host; {_FORM}")
        if not _REPOSITORY.fullmatch(repository) or (colon and not _TAG.fullmatch(tag)):
            raise ValueError(f"is not an image's name; {_FORM}, with NAME in lower case")
        if host == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(host, repository, tag or (None if digest else "latest"), digest or None)

    def __str__(self) -> str:
        tag, digest = self.tag and f":{self.tag}", self.digest and f"@{self.digest}"
        return f"{self.host}/{self.repository}{tag or ''}{digest or ''}"

    @property
    def server(self) -> str:
        """The URL that is dialled for it."""
        return f"https://{'registry-1.docker.io' if self.host == DOCKER_HUB else self.host}"

    def url(self, kind: str, name: str) -> str:
        """Where one of its `manifests` or `blobs` is."""
        return f"{self.server}/v2/{self.repository}/{kind}/{name}"


def hub_as_one(host: str) -> str:
    """The same name for each of Docker Hub's hosts."""
    return DOCKER_HUB if host in ("index.docker.io", "registry-1.docker.io") else host
