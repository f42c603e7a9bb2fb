"""RolloutPolicy: the order in which a change goes through the pools that it reaches."""

from collections import Counter
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from nodesmith.api.base import Model, Observed, OneOf, Resource, Selector, Status
from nodesmith.api.fields import Duration, Glob, ShortName, any_match
from nodesmith.api.kinds import GROUP, ROLLOUT_POLICY
from nodesmith.api.windows import Windows

# On a pool while it has a request: its policy's answer.
STAGE_ANSWER = f"{GROUP}/stage-answer"


class Stage(OneOf):
    ONE_OF = ("pools", "pool_selector")

    name: ShortName = Field(description="Names the stage in status and messages.")
    pools: Annotated[list[Glob], Field(min_length=1)] | None = Field(
        default=None, description="The pools in this stage, by name or pattern."
    )
    pool_selector: Selector | None = Field(
        default=None, description="The pools in this stage, by label."
    )
    namespaces: list[Glob] = Field(
        default_factory=list, description="Takes pools from only these of the policy's namespaces."
    )
    soak: Duration | None = Field(
        default=None, description="How long its pools stay Ready before later stages follow."
    )
    max_concurrent: int | None = Field(
        default=None, ge=1, description="How many of its pools take one change at once."
    )
    windows: Windows = Field(
        default_factory=list, description="When its pools may be disrupted. Default: at any time."
    )

    def selects(self, namespace: str, name: str, labels: dict[str, str]) -> bool:
        if self.namespaces and not any_match(namespace, self.namespaces):
            return False
        if self.pool_selector is not None:
            return self.pool_selector.matches(labels)
        names, patterns = self._names_and_patterns
        return name in names or any_match(name, patterns)

    @cached_property
    def _names_and_patterns(self) -> tuple[set[str], list[str]]:
        """A stage may list thousands of pools by name, and is asked about each pool."""
        return set(self.pools or ()), [p for p in self.pools or () if "*" in p or "?" in p]

    @property
    def selects_all(self) -> bool:
        everything = self.pool_selector == Selector() or "*" in (self.pools or ())
        return everything and not self.namespaces


class RolloutPolicySpec(Model):
    namespaces: list[Glob] = Field(
        default_factory=list,
        description="Other namespaces whose pools it also orders. Only a policy in the namespace "
        "where nodesmith is installed may set this.",
    )
    stages: list[Stage] = Field(
        min_length=1,
        max_length=32,
        description="The stages, in order. A pool belongs to the first that selects it.",
    )

    @field_validator("stages")
    @classmethod
    def _names_differ(cls, stages: list[Stage]) -> list[Stage]:
        name, times = Counter(stage.name for stage in stages).most_common(1)[0]
        if times > 1:
            raise ValueError(f"{times} stages are named {name}; give each its own name")
        return stages

    @model_validator(mode="after")
    def _each_stage_can_have_pools(self) -> Self:
        for stage in self.stages[:-1]:
            if stage.selects_all:
                raise ValueError(
                    f"stage {stage.name} selects every pool, which leaves none for the stages "
                    "after it; make it the last, or narrow it"
                )
        return self


class StageStatus(Observed):
    name: str = Field(description="The stage.")
    pools: int = Field(description="How many pools it has.")
    ready: int = Field(description="How many of them are Ready.")
    waiting: int = Field(description="How many of them the policy holds back.")
    soak_until: str | None = Field(
        default=None,
        description="When its pools will have been Ready for as long as its soak asks.",
    )


class RolloutPolicyStatus(Status):
    pools: int | None = Field(default=None, description="How many pools it orders.")
    stage: str | None = Field(default=None, description="The first stage that has not finished.")
    stages: list[StageStatus] = Field(default=[], description="How far each stage has got.")
    warnings: list[str] = Field(
        default=[],
        description="Stages that have no machines, or that any tenant can put a pool into.",
    )


class RolloutPolicy(Resource):
    """Orders a change that reaches several pools."""

    KIND = ROLLOUT_POLICY
    COLUMNS = {"Pools": ".status.pools", "Stage": ".status.stage"}

    spec: RolloutPolicySpec
    status: RolloutPolicyStatus = Field(default_factory=RolloutPolicyStatus)


class StageRequest(Observed):
    since: str = Field(description="When the pool first asked to roll this change out.")
    changed: dict[str, str] = Field(description="The new hash of each input that changed.")


class PoolStage(Observed):
    policy: str = Field(description="The RolloutPolicy, as NAMESPACE/NAME.")
    name: str = Field(description="The pool's stage in it.")
    inputs: dict[str, str] = Field(
        default={},
        description="The inputs with which the pool last stayed Ready for its stage's soak "
        "time, or else those that it began with.",
    )
    soaked: bool = Field(
        default=False, description="Whether the soak time has passed with those inputs."
    )
    soak_until: str | None = Field(
        default=None, description="When the soak time ends for newer inputs."
    )
    request: StageRequest | None = Field(
        default=None, description="The change that it asks the policy to let through."
    )
