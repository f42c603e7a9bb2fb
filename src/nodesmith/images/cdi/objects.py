"""The objects that stand for a golden or a disk on a cluster."""

import base64
from collections.abc import Sequence

from nodesmith.api.cdi import BIND_IMMEDIATELY, CA_KEY, CDI, DATA_SOURCE, DATA_VOLUME
from nodesmith.api.disk import Disk
from nodesmith.api.golden import GoldenImage, Origin
from nodesmith.api.kinds import (
    CATALOG_LABEL,
    CONFIG_MAP,
    GROUP,
    NAMESPACE,
    ROLE,
    ROLE_BINDING,
    SECRET,
    Json,
    Key,
    Kind,
    envelope,
)
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.digest import canonical_json
from nodesmith.images.access import Access
from nodesmith.images.drift import disk_origin
from nodesmith.images.logins import CDI_LOGIN_KEYS
from nodesmith.images.sources import image_source
from nodesmith.images.use import CloneSource
from nodesmith.store.reader import Reader

# An annotation and not a label, since names can be longer than a label's value.
MADE_FOR = f"{GROUP}/made-for"
ORIGIN = f"{GROUP}/origin"

_NAMES = {
    CONFIG_MAP: "{}-ca",
    SECRET: "{}-login",
    DATA_SOURCE: "{}",
    ROLE: "nodesmith-clone-{}",
    ROLE_BINDING: "nodesmith-clone-{}",
}


def companion(golden: GoldenImage, kind: Kind) -> Key:
    """Where a golden's one object of that kind goes."""
    return Key(kind, golden.namespace, _NAMES[kind].format(golden.name))


def require_importable(golden: GoldenImage) -> None:
    image_source(golden.spec).cdi(golden, {})
    if not golden.spec.storage:
        fix = "set storage on the image or on its catalog"
        raise Fault(Reason.INVALID_CONFIG, "a DataVolume needs a size", fix)


def login_secret_name(golden: GoldenImage, access: Access) -> str | None:
    login = golden.spec.credentials
    if login is None:
        return None
    return login.secret if access.login_suits_cdi else companion(golden, SECRET).name


def import_volume(golden: GoldenImage, name: str, access: Access, *, checksum: bool = True) -> Json:
    spec = golden.spec
    options = {
        "certConfigMap": companion(golden, CONFIG_MAP).name if access.ca_pem else None,
        "secretRef": login_secret_name(golden, access),
        "checksum": golden.checksum if checksum else None,
    }
    source = image_source(spec).cdi(golden, {key: value for key, value in options.items() if value})
    origin = golden.origin.model_copy(update={"url": None})  # a signed URL is kept once only
    volume = _data_volume(golden.key, name, origin, source, spec.storage, spec.storage_class)
    volume["metadata"]["labels"] |= _catalog_label(golden)
    return volume


def disk_volume(disk: Disk, golden: CloneSource | None) -> Json:
    storage, storage_class = disk.spec.storage, disk.spec.storage_class
    source: Json = {"blank": {}}
    if golden:
        source = {"pvc": {"namespace": golden.namespace, "name": golden.claim}}
        storage, storage_class = storage or golden.size, storage_class or golden.storage_class
    volume = _data_volume(disk.key, disk.name, disk_origin(disk), source, storage, storage_class)
    modes = {"accessModes": disk.spec.access_modes, "volumeMode": disk.spec.volume_mode}
    volume["spec"]["storage"] |= {name: value for name, value in modes.items() if value}
    return volume


def access_objects(golden: GoldenImage, access: Access) -> list[Json]:
    objects = []
    if access.ca_pem:
        objects.append({**_head(golden, CONFIG_MAP), "data": {CA_KEY: access.ca_pem}})
    if access.login and not access.login_suits_cdi:
        words = zip(CDI_LOGIN_KEYS, (access.login.username, access.login.password), strict=True)
        data = {key: base64.b64encode(word.encode()).decode() for key, word in words}
        objects.append({**_head(golden, SECRET), "data": data})
    return objects


def data_source(golden: GoldenImage, claim: str) -> Json:
    source = {"pvc": {"namespace": golden.namespace, "name": claim}}
    return {**_head(golden, DATA_SOURCE), "spec": {"source": source}}


async def clone_permission(
    reader: Reader, golden: GoldenImage, claims: Sequence[str]
) -> list[Json]:
    """Lets every ServiceAccount of those namespaces clone, since a VM may run as any of them."""
    listed = await reader.list_raw(NAMESPACE) if golden.spec.shared_with else []
    namespaces = (namespace["metadata"]["name"] for namespace in listed)
    if "*" in golden.spec.shared_with:
        groups = ["system:serviceaccounts"]
    else:
        sharing = {name for name in namespaces if golden.spec.shares_with(name)}
        sharing |= {name for name in golden.spec.shared_with if not {"*", "?"} & set(name)}
        groups = [f"system:serviceaccounts:{name}" for name in sorted(sharing)]
    if not groups or not claims:  # a rule without resourceNames would cover every claim
        return []
    rule = {
        "apiGroups": [CDI],
        "resources": ["datavolumes/source"],
        "verbs": ["create"],
        "resourceNames": sorted(claims),
    }
    role = {"apiGroup": ROLE.group, "kind": ROLE.name, "name": companion(golden, ROLE).name}
    subjects = [{"apiGroup": ROLE.group, "kind": "Group", "name": group} for group in groups]
    return [
        {**_head(golden, ROLE), "rules": [rule]},
        {**_head(golden, ROLE_BINDING), "roleRef": role, "subjects": subjects},
    ]


def _data_volume(
    owner: Key, name: str, origin: Origin, source: Json, size: str | None, storage_class: str | None
) -> Json:
    """A DataVolume with no ownerReference, so that it outlives its owner and nodesmith itself."""
    volume = envelope(DATA_VOLUME, owner.namespace, name)
    volume["metadata"]["annotations"] = {
        BIND_IMMEDIATELY: "true",
        MADE_FOR: str(owner),
        ORIGIN: canonical_json(origin.to_json()),
    }
    storage: Json = {"resources": {"requests": {"storage": size}}} if size else {}
    if storage_class:
        storage["storageClassName"] = storage_class
    return {**volume, "spec": {"source": source, "storage": storage}}


def _head(golden: GoldenImage, kind: Kind) -> Json:
    head = envelope(*companion(golden, kind), _catalog_label(golden))
    head["metadata"]["annotations"] = {MADE_FOR: str(golden.key)}
    if golden.metadata.uid:
        head["metadata"]["ownerReferences"] = [golden.as_owner()]
    return head


def _catalog_label(golden: GoldenImage) -> dict[str, str]:
    catalog = golden.metadata.labels.get(CATALOG_LABEL)
    return {CATALOG_LABEL: catalog} if catalog else {}
