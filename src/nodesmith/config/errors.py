"""The fault that merging and rendering raise."""

from collections.abc import Sequence

from nodesmith.api.reasons import Fault, Reason

MOST_LISTED = 5


class ConfigError(Fault):
    """A config that cannot be used. It names fields and never their values, which may be secret."""

    def __init__(self, seen: str, fix: str) -> None:
        super().__init__(Reason.INVALID_CONFIG, seen, fix)

    def within(self, source: str) -> "ConfigError":
        """The same error, opened by the name of the text that it is in."""
        return ConfigError(f"{source}: {self.seen}", self.fix)


def combined(errors: Sequence[ConfigError]) -> ConfigError:
    """One error for several, in which each problem and its fix have the same number."""
    if len(errors) == 1:
        return errors[0]
    listed = list(enumerate(errors[:MOST_LISTED], 1))
    seen = " ".join(f"({number}) {error.seen}" for number, error in listed)
    fixes = " ".join(f"({number}) {error.fix}" for number, error in listed)
    return ConfigError(f"{len(errors)} problems: {seen}", fixes)
