"""Short ways to write the objects that image tests apply and wait for."""

import base64
import hashlib

from nodesmith.api.conditions import condition, health
from nodesmith.api.kinds import GOLDEN_IMAGE, Key
from tests.harness import resource


def catalog(*images, namespace="default", name="base", **settings):
    return resource("ImageCatalog", name, {"images": list(images), **settings}, namespace=namespace)


def image(name, url=None, **fields):
    return {"name": name, **({"url": url} if url else {}), **fields}


def disk(name="db", namespace="default", **spec):
    return resource("Disk", name, spec, namespace=namespace)


def bundle(*authorities, name="corp", namespace="default"):
    sources = [{"inline": authority.pem} for authority in authorities]
    return resource("TrustBundle", name, {"sources": sources}, namespace=namespace)


def secret(name, namespace="default", **values):
    data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    return resource("Secret", name, namespace=namespace, data=data)


def golden(name, namespace="default"):
    return Key(GOLDEN_IMAGE, namespace, f"base.{name}")


def sha256(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def message(obj):
    return health(obj).message


def available(obj):
    return condition(obj, "Available")["status"] == "True"
