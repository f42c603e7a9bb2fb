"""The one status writer: turns an outcome into conditions that kstatus and Flux understand."""

from nodesmith.api.conditions import State, cause_json
from nodesmith.api.hints import commands_in
from nodesmith.api.kinds import Json, Key
from nodesmith.api.reasons import Fault
from nodesmith.formats.duration import format_time
from nodesmith.formats.redact import redact
from nodesmith.formats.terminal import printable
from nodesmith.runtime.outcome import Outcome

_LONGEST_MESSAGE = 2000
_VERDICTS = frozenset(State)


def next_status(obj: Json, outcome: Outcome, inputs: dict[str, str], now: float) -> Json:
    previous: Json = obj.get("status") or {}
    generation = obj["metadata"]["generation"]
    earlier = {found["type"]: found for found in previous.get("conditions", ())}

    def stamp(type_: str, status: str, reason: str, message: str) -> Json:
        before = earlier.get(type_, {})
        since = before.get("lastTransitionTime") if before.get("status") == status else None
        return {
            "type": type_,
            "status": status,
            "reason": str(reason),
            "message": message,
            "observedGeneration": generation,
            "lastTransitionTime": since or format_time(now),
        }

    if outcome.state is State.READY:
        verdict = {"Ready": "True"}
    else:  # kstatus takes the first condition that it knows, so Ready comes second
        verdict = {outcome.state.value: "True", "Ready": "Unknown" if outcome.unknown else "False"}
    others = {type_: found for type_, found in earlier.items() if type_ not in _VERDICTS}
    for extra in outcome.conditions:
        others[extra.type] = stamp(extra.type, extra.status, extra.reason, _fit(extra.message))

    status = dict(previous) if outcome.status is None else _fields(outcome)
    status.pop("inputs", None)
    status.pop("cause", None)
    if outcome.state is not State.READY:
        status["cause"] = _cause(outcome, obj)
    if inputs:
        status["inputs"] = inputs
    status["observedGeneration"] = generation
    message = _fit(outcome.message)
    status["conditions"] = [
        *(stamp(type_, value, outcome.reason, message) for type_, value in verdict.items()),
        *(others[type_] for type_ in sorted(others)),
    ]
    return status


def _cause(outcome: Outcome, obj: Json) -> Json:
    fault = outcome.cause or Fault(outcome.reason, outcome.message)
    cause: Json = {name: _fit(text) for name, text in cause_json(fault, Key.of(obj)).items()}
    if fault.of_setup:
        cause["ofSetup"] = True
    if commands := dict.fromkeys((*commands_in(fault.fix), *commands_in(outcome.message))):
        cause["commands"] = [command.to_json() for command in commands]
    return cause


def _fields(outcome: Outcome) -> Json:
    fields = outcome.status.to_json() if outcome.status else {}
    return {name: value for name, value in fields.items() if value not in ([], {})}


def _fit(message: str) -> str:
    text = printable(redact(message))
    if len(text) <= _LONGEST_MESSAGE:
        return text
    half = _LONGEST_MESSAGE // 2 - 3  # the fix is at the end
    return f"{text[:half]} ... {text[-half:]}"
