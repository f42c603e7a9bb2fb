"""The CA and the login with which a golden is fetched. Both come from its own namespace."""

from dataclasses import dataclass
from functools import partial

from nodesmith.api.core import Secret
from nodesmith.api.golden import GoldenImage
from nodesmith.api.reasons import Fault, Reason
from nodesmith.images.entries import trust_field
from nodesmith.images.importer.source import ImageCredentials, Remote, Source
from nodesmith.images.logins import CDI_LOGIN_KEYS, login_in
from nodesmith.images.sources import image_source
from nodesmith.store.reader import Reader
from nodesmith.trust.bundles import resolve_bundle


@dataclass(frozen=True)
class Access:
    ca_pem: str | None = None
    login: ImageCredentials | None = None
    login_suits_cdi: bool = False  # its Secret has the keys that CDI reads

    def source(self, golden: GoldenImage) -> Source:
        """What the importer reads for this golden. Raises a Fault if there is nothing."""
        trust = trust_field(golden.name)
        connect = partial(Remote, ca_pem=self.ca_pem, credentials=self.login, trust_field=trust)
        return image_source(golden.spec).local(golden, connect)


async def resolve_access(reader: Reader, golden: GoldenImage) -> Access:
    spec, namespace = golden.spec, golden.namespace
    if not image_source(spec).remote:
        return Access()
    pem = None
    if spec.trust_bundle:
        pem = (await resolve_bundle(reader, namespace, spec.trust_bundle)).pem
    if spec.credentials is None:
        return Access(pem)
    secret = await reader.input(Secret, namespace, spec.credentials.secret)
    if secret is None:
        seen = f"secret/{spec.credentials.secret} does not exist"
        raise Fault(Reason.INPUT_MISSING, seen, f"create it in {namespace}")
    suits_cdi = secret.data.keys() >= set(CDI_LOGIN_KEYS)
    return Access(pem, login_in(secret, spec.registry), suits_cdi)
