"""What every kind's model is built from."""

from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from nodesmith.api.fields import DataKey, LabelKey, Labels, LabelValue, Name, ShortName
from nodesmith.api.kinds import DEFAULT_NAMESPACE, Json, Key, Kind
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.field_paths import field_path


class Model(BaseModel):
    """Something users write: strict, and an unknown field is an error."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        frozen=True,
        strict=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
    )

    def to_json(self) -> Json:
        """As it is stored."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def as_written(self) -> Json:
        """With only the fields that were set."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)

    def canonical(self) -> Json:
        """As it is hashed: without defaults, so that a field added later changes no hash."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class OneOf(Model):
    """A model with fields that exclude each other. Its CRD makes `kubectl apply` check that too."""

    ONE_OF: ClassVar[tuple[str, ...]]
    MAY_SET_NONE: ClassVar[bool] = False

    @model_validator(mode="after")
    def _one_is_set(self) -> Self:
        return self.require_one(optional=self.MAY_SET_NONE)

    def require_one(self, *, optional: bool) -> Self:
        given = [name for name in self.ONE_OF if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(map(to_camel, given))} exclude each other; keep one")
        if not given and not optional:
            raise ValueError(f"set one of {', '.join(map(to_camel, self.ONE_OF))}")
        return self


class Observed(Model):
    """Something a program wrote, perhaps a newer one: unknown fields are passed over."""

    model_config = ConfigDict(extra="ignore", strict=False)


class OwnerReference(Observed):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False


class ObservedMetadata(Observed):
    name: str
    namespace: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    finalizers: list[str] = Field(default_factory=list)
    owner_references: list[OwnerReference] = Field(default_factory=list)


class Metadata(ObservedMetadata):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: Name
    namespace: ShortName = DEFAULT_NAMESPACE
    labels: Labels = Field(default_factory=dict)
    generate_name: str | None = None
    deletion_grace_period_seconds: int | None = None
    managed_fields: list[Any] | None = None
    self_link: str | None = None


class Foreign(Observed):
    """An object of any kind, with only the fields that nodesmith reads."""

    KIND: ClassVar[Kind]

    api_version: str = ""
    kind: str = ""
    metadata: ObservedMetadata

    @classmethod
    def parse(cls, obj: Json) -> Self:
        try:
            return cls.model_validate(obj, by_name=False)
        except ValidationError as error:
            fix = "correct that and apply it again"
            raise Fault(Reason.INVALID_CONFIG, describe(error), fix, subject=Key.of(obj)) from None

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def key(self) -> Key:
        return Key(self.KIND, self.namespace, self.name)

    def as_owner(self) -> Json:
        """The ownerReference that makes an object go when this one does."""
        return {
            "apiVersion": self.api_version or self.KIND.api_version(),
            "kind": self.KIND.name,
            "name": self.name,
            "uid": self.metadata.uid,
            "controller": True,
        }


class Resource(Foreign):
    """An object of one of our kinds."""

    model_config = ConfigDict(extra="forbid", strict=True)

    # Printer columns beside Ready, Reason and Age: heading to JSONPath.
    COLUMNS: ClassVar[dict[str, str]] = {}

    metadata: Metadata


class Condition(Observed):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str = ""
    message: str = ""
    observed_generation: int | None = None
    last_transition_time: str | None = None


class CauseCommand(Observed):
    words: list[str] = Field(description="The program and its arguments.")
    target: list[str] = Field(default_factory=list, description="The flags that choose the store.")


class Cause(Observed):
    reason: str = Field(description="The kind of cause.")
    seen: str = Field(description="What was seen.")
    fix: str = Field(default="", description="What to do. Empty where waiting is enough.")
    subject: str = Field(description="The object at fault, as KIND/NAMESPACE/NAME.")
    server: str = Field(default="", description="The server at fault, if there is one.")
    of_setup: bool = Field(default=False, description="A Host's set-up is at fault.")
    commands: list[CauseCommand] | None = Field(
        default=None, description="The commands in the fix and in the conditions' message."
    )


class Status(Observed):
    """The status writer fills these fields; a controller fills only those that its kind adds."""

    observed_generation: int = Field(
        default=-1, description="The metadata.generation that this status describes."
    )
    conditions: list[Condition] = Field(
        default_factory=list,
        description="The Ready condition. While it is not True, there is also a Reconciling or a "
        "Stalled one.",
    )
    cause: Cause | None = Field(default=None, description="Why the object is not Ready.")
    inputs: dict[str, str] = Field(
        default_factory=dict,
        description="A hash of each other object that this status depends on, as it was last read.",
    )

    def condition(self, type_: str) -> Condition | None:
        return next((found for found in self.conditions if found.type == type_), None)


class NameRef(Model):
    name: Name = Field(description="The object's name, in this namespace.")


class KeyRef(NameRef):
    key: DataKey = Field(description="The key that holds the value.")


class Requirement(Model):
    key: LabelKey = Field(description="The label to test.")
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = Field(description="The test.")
    values: list[LabelValue] = Field(
        default_factory=list, description="The values for In and NotIn."
    )

    @model_validator(mode="after")
    def _values_fit_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError("In and NotIn need values; Exists and DoesNotExist take none")
        return self

    def matches(self, labels: dict[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Model):
    """A Kubernetes label selector. An empty one matches everything."""

    match_labels: Labels = Field(
        default_factory=dict, description="Labels that must all be present."
    )
    match_expressions: list[Requirement] = Field(
        default_factory=list, description="Tests that must pass."
    )

    def matches(self, labels: dict[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )

    @property
    def keys(self) -> set[str]:
        return {*self.match_labels, *(requirement.key for requirement in self.match_expressions)}


def describe(error: ValidationError) -> str:
    """Names each field and its problem, without pydantic's echo of the value.

    Each problem is a sentence of its own, so that none reads as the fix of the one before.
    """
    return ". Also, ".join(
        f"{field_path(found['loc'])}: {found['msg'].removeprefix('Value error, ')}".lstrip(": ")
        for found in error.errors()
    )
