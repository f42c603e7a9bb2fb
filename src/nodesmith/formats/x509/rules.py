"""The rules by which Go refuses a chain."""

from enum import StrEnum


class Rule(StrEnum):
    ENCODING = "encoding"
    ALGORITHM = "algorithms"
    CRITICAL_EXTENSION = "critical extensions"
    VALIDITY = "validity"
    HOST_NAME = "host names"
    TRUSTED_ISSUER = "trusted issuers"
    SIGNATURE = "signatures"
    SENT_ISSUER = "the intermediates that a server sends"
    CA = "CAs"
    PATH_LENGTH = "path length"
    USAGE = "extended key usage"
    NAME_CONSTRAINT = "name constraints"
    POLICY = "policies"
    SEARCH_LIMIT = "the search for a path"


# These refuse no certificate in itself: the chain only fails to lead to a trusted CA.
NO_TRUSTED_CA = frozenset({Rule.TRUSTED_ISSUER, Rule.SIGNATURE, Rule.SENT_ISSUER})
