"""The places where Talos documents keep secrets, wherever the documents came from."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from nodesmith.api.revision import NodeConfig, SensitivePatch
from nodesmith.config.errors import ConfigError
from nodesmith.config.secrets import KUBELET, PROGRAM, SECRET_NAME
from nodesmith.config.talos.documents import HEADER, Body, parse_documents
from nodesmith.formats.redact import MASK, Mask, redact, redact_url
from nodesmith.formats.secrets import Places, after_name, in_proxy, secrets_in, whole
from nodesmith.formats.yaml import dump_all

_SECRET_KERNEL_ARGUMENTS = ("talos.config", "talos.environment", "siderolink.api")
_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


def in_kernel_argument(argument: str, mask: Mask) -> str:
    name = argument.partition("=")[0]
    secret = "=" in argument and (
        name.startswith(_SECRET_KERNEL_ARGUMENTS) or SECRET_NAME.search(name)
    )
    return after_name(argument, mask) if secret else redact(argument)


# A path starts with the document's kind. Tokens, keys and passwords are found by SECRET_NAME.
_PLACES = Places(
    {
        **PROGRAM,  # machine.env, static pods, the control plane, kubelet credential providers
        **KUBELET,
        **dict.fromkeys(("content", "contents", "manifest"), whole),
        **dict.fromkeys(("headers", "extraManifestHeaders", "manifest-url-header"), whole),
        **dict.fromkeys(("auth", "RegistryAuthConfig.username", "variables"), whole),
        "KubeEtcdEncryptionConfig.config": whole,
        "environment": after_name,
        **dict.fromkeys(("extraKernelArgs", "extraMounts.[].options"), in_kernel_argument),
        **dict.fromkeys(_PROXIES, in_proxy),
        **dict.fromkeys(("url", "apiUrl", "endpoint", "endpoints", "extraManifests"), redact_url),
        **dict.fromkeys(("kubelet.extraArgs", "KubeletConfig.extraArgs"), None),
        **dict.fromkeys(("no_proxy", "NO_PROXY", "$patch"), None),
    },
    SECRET_NAME,
)


_EVERYWHERE = Places({"all": whole})


def sensitive_values(settings: NodeConfig) -> frozenset[str]:
    """Each value of the patches that came from Secrets. The merge may put one anywhere."""
    found: set[str] = set()
    for patch in settings.talos_patches:
        if isinstance(patch, SensitivePatch):
            for _, body in parse_documents(patch.content, "a patch", directives=True):
                found |= secrets_in({"all": _without_header(body)}, _EVERYWHERE)
    return frozenset(found)


def _without_header(body: Body) -> Body:
    return {key: value for key, value in body.items() if key not in HEADER}


def mask(body: Body, public: Collection[str] = (), sensitive: Collection[str] = ()) -> Body:
    """The document with its secrets masked, and the `sensitive` values wherever they are.

    A file's content stays only if it is in `public`.
    """
    if sensitive:
        values = {"all": _without_header(body)}
        body = body | _EVERYWHERE(values, lambda text: MASK if text in sensitive else text)["all"]
    kind = str(body.get("kind"))
    masked: Body = _PLACES({kind: body}, lambda text: redact(text) if text in public else MASK)[
        kind
    ]
    return masked


def printable_patches(settings: NodeConfig) -> list[str | SensitivePatch]:
    """Each patch with its secrets masked, and without comments, which may hold one too."""
    sensitive = sensitive_values(settings)

    def printable(text: str) -> str:
        real = [body for _, body in parse_documents(text, "a patch", directives=True)]
        shown = [mask(body, (), sensitive) for body in real]
        return text if shown == real and "#" not in text else dump_all(shown)

    return [
        printable(patch) if isinstance(patch, str) else SensitivePatch(content=MASK)
        for patch in settings.talos_patches
    ]


def secrets_of(documents: Iterable[Body]) -> set[str]:
    return secrets_in([{str(body.get("kind")): body} for body in documents], _PLACES)


def secrets_of_text(config: str) -> set[str]:
    """The secrets of a config or patch, as far as it can be read."""
    found: set[str] = set()
    with suppress(ConfigError):
        for _, body in parse_documents(config, "config", directives=True):
            found |= secrets_of([body])
    return found


def scrub(message: str) -> str:
    """An error from Talos's decoder, without the pieces of the config that it quotes."""
    head, found, excerpt = message.partition("unknown keys found during decoding:")
    if found:
        keys = re.findall(r"^[ -]*([A-Za-z$][\w$.-]{0,40}):(?: |$)", excerpt, re.MULTILINE)
        message = f"{head}unknown field {'.'.join(keys[:6])}"
    # The decoder quotes a value of up to ten characters, or the first seven, whatever they are.
    return " ".join(redact(re.sub(r"(?s)`.{0,10}`(?= into )|`[^`]*`", MASK, message)).split())
