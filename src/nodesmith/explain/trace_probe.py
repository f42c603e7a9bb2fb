"""Which CA bundles an endpoint's certificate leads to, by handshakes from where this runs."""

from dataclasses import dataclass, field
from functools import partial
from typing import Self

from nodesmith.api.reasons import Fault, Reason
from nodesmith.threads import in_thread
from nodesmith.trust.certificates import Bundle
from nodesmith.trust.endpoint import Endpoint, Verdict, check_endpoint

_CURED_BY_A_CA = (Reason.UNKNOWN_AUTHORITY, Reason.INCOMPLETE_CHAIN)


@dataclass
class Probe:
    endpoint: Endpoint
    verdict: Verdict | None  # with this machine's roots; None if told to stay offline
    _tried: dict[str, Verdict] = field(default_factory=dict)

    @classmethod
    async def of(cls, endpoint: Endpoint, *, offline: bool) -> Self:
        return cls(endpoint, None if offline else await in_thread(check_endpoint, endpoint))

    @property
    def issuer(self) -> str | None:
        """None unless the server's certificate was seen."""
        return self.verdict.issuer if self.verdict else None

    @property
    def trusted_here(self) -> bool:
        return bool(self.verdict and self.verdict.ok)

    @property
    def obstacle(self) -> Fault | None:
        """What went wrong that no further CA would cure."""
        verdicts = filter(None, (self.verdict, *self._tried.values()))
        faults = (verdict.fault for verdict in verdicts if verdict.fault)
        if any(verdict.ok for verdict in self._tried.values()):
            return None
        return next((fault for fault in faults if fault.reason not in _CURED_BY_A_CA), None)

    async def covered_by(self, bundle: Bundle) -> bool:
        chain = self.verdict.chain if self.verdict else ()
        names = {name for link in chain for name in (link.subject, link.issuer)}
        # Only certificates named in the chain can matter, so a fleet costs few handshakes.
        pem = Bundle.of(c for c in bundle.certificates if c.subject in names).pem
        if pem and pem not in self._tried:
            self._tried[pem] = await in_thread(
                partial(check_endpoint, self.endpoint, pem, system_roots=False)
            )
        return bool(pem) and self._tried[pem].ok

    def is_at(self, address: str | None) -> bool:
        """Whether a URL or a registry's name means this endpoint."""
        try:
            return Endpoint.parse(address or "") == self.endpoint
        except ValueError:
            return False
