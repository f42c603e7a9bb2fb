"""A TrustBundle is Ready once its sources parse. Its status also shows how far it has got."""

from collections.abc import Mapping
from functools import partial
from itertools import chain, islice

from nodesmith.api.conditions import State, full_name, health, input_hash, inputs
from nodesmith.api.kinds import CONFIG_MAP, GOLDEN_IMAGE, NODE_POOL, SECRET, Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.trustbundle import BundleUser, CertificateStatus, TrustBundle, TrustBundleStatus
from nodesmith.formats.terminal import count
from nodesmith.runtime.controller import Controller, Pass
from nodesmith.runtime.outcome import Outcome, ready
from nodesmith.store.table import by_input
from nodesmith.trust.bundles import read_bundle
from nodesmith.trust.certificates import Bundle

MAX_LISTED = 20
_EXPIRY_CHECK_SECONDS = 3600
_NOT_RENDERED = (
    Reason.INVALID_CONFIG,
    Reason.INPUT_MISSING,
    Reason.INVALID_CERTIFICATE,
    Reason.BUNDLE_NOT_SHARED,
)


class TrustBundleController(Controller[TrustBundle]):
    subject = TrustBundle
    inputs = (CONFIG_MAP, SECRET, NODE_POOL, GOLDEN_IMAGE)
    workers = 2
    rest_factor = 10.0

    async def reconcile(self, subject: TrustBundle, run: Pass) -> Outcome:
        try:
            bundle = await read_bundle(run, subject)
        except Fault as fault:
            return Outcome.of(fault, await _status(run, subject, Bundle()))
        run.again_in(_EXPIRY_CHECK_SECONDS)
        status = await _status(run, subject, bundle)
        message = count(len(bundle.certificates), "certificate")
        if warnings := bundle.warnings:
            message += f", with {count(len(warnings), 'warning')}: {warnings[0]}"
        return ready(Reason.VALID, message, status)


def _is_current(content: Mapping[str, str], obj: Json) -> bool:
    return content.items() <= inputs(obj).items() and health(obj).state is State.READY


def _user(obj: Json, content: Mapping[str, str]) -> BundleUser:
    has_read, readiness = content.items() <= inputs(obj).items(), health(obj)
    status, refused = obj["status"], readiness.reason == Reason.BUNDLE_NOT_SHARED
    # A pool that could not render still counts the machines of its last revision.
    rendered = has_read and readiness.reason not in _NOT_RENDERED
    updated = status.get("updated", 0) if rendered else 0
    return BundleUser(
        kind=obj["kind"],
        namespace=obj["metadata"]["namespace"],
        name=obj["metadata"]["name"],
        current=_is_current(content, obj),
        reason=readiness.reason if has_read or refused else Reason.NOT_RECONCILED,
        machines=f"{updated}/{status['wanted']}" if "wanted" in status else None,
    )


async def _status(run: Pass, subject: TrustBundle, bundle: Bundle) -> TrustBundleStatus:
    name = full_name(subject.key)
    # A user has this content only if it has also read each source as it is now.
    content = {**run.input_hashes, name: input_hash(await run.get_raw(subject.key))}
    kinds = [
        await run.census(kind, (by_input, None, name), content, partial(_is_current, content))
        for kind in (NODE_POOL, GOLDEN_IMAGE)
    ]
    behind_first = (
        users.first(MAX_LISTED, current) for current in (False, True) for users in kinds
    )
    return TrustBundleStatus(
        certificates=[
            CertificateStatus(
                sha256=c.sha256, subject=c.subject, not_after=f"{c.not_after:%Y-%m-%dT%H:%M:%SZ}"
            )
            for c in bundle.certificates
        ],
        warnings=list(bundle.warnings),
        users=sum(map(len, kinds)),
        current=sum(users.count(True) for users in kinds),
        used_by=[_user(obj, content) for obj in islice(chain(*behind_first), MAX_LISTED)],
    )
