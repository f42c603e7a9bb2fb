"""A policy's answer to one pool, which is an annotation so that it wakes that pool and no other."""

from typing import Self

from pydantic import ValidationError

from nodesmith.api.base import Observed
from nodesmith.api.conditions import cause_of, health
from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Reason
from nodesmith.api.rolloutpolicy import STAGE_ANSWER, StageRequest
from nodesmith.formats.digest import short_digest


class StageAnswer(Observed):
    to: str  # the digest of the request, so that it lets no later change through
    turn: str | None = None  # the request's `since`, once the pool has been let through
    seen: str | None = None  # what it must wait for, if anything
    fix: str | None = None  # only where it waits for a stalled pool
    until: float | None = None

    @classmethod
    def read(cls, annotations: dict[str, str]) -> Self | None:
        try:
            return cls.model_validate_json(annotations.get(STAGE_ANSWER, ""))
        except ValidationError:
            return None


def waits_for_repair(pool: Json) -> bool:
    """Whether another pool's stall holds it, so that a person has to act."""
    cause = cause_of(pool) if health(pool).reason == Reason.WAITING_FOR_STAGE else None
    return bool(cause and cause.fix)


def request_digest(policy: str, stage: str, request: StageRequest) -> str:
    return short_digest([policy, stage, request.to_json()])
