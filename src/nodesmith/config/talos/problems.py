"""Refuses a patched config, and names the patch that brought each problem."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache

from nodesmith.api.revision import NodeConfig
from nodesmith.config.errors import MOST_LISTED, ConfigError, combined
from nodesmith.config.talos.masking import sensitive_values
from nodesmith.config.talos.merge import Patch
from nodesmith.formats.redact import KnownSecrets


def refusal(
    problems: Sequence[ConfigError],
    patches: Sequence[Patch],
    problems_with: Callable[[Sequence[Patch]], Sequence[ConfigError]],
    settings: NodeConfig,
) -> ConfigError:
    """`problems_with` checks the config again, with only the patches that it is given."""

    @cache
    def seen_with(count: int) -> set[str]:
        return {problem.seen for problem in problems_with(patches[:count])}

    def named(problem: ConfigError) -> ConfigError:
        # Each try merges and checks again, and there may be a thousand patches.
        needed = bisect_left(range(len(patches)), True, key=lambda n: problem.seen in seen_with(n))
        return problem.within(patches[needed - 1].source) if needed else problem

    distinct = list(dict.fromkeys(problems))
    error = combined([*map(named, distinct[:MOST_LISTED]), *distinct[MOST_LISTED:]])
    return ConfigError(KnownSecrets(sensitive_values(settings)).redact(error.seen), error.fix)
