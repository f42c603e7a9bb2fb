"""Asks the running kernel about its command line, its modules and its sysctls."""

from collections.abc import Iterator

from nodesmith.agent.modules import parameters
from nodesmith.agent.questions.asking import Answer, Asked
from nodesmith.agent.sysctls import is_overridden, matches
from nodesmith.api.kernel import is_pattern, kernel_name
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.kernel_values import flag_as_digit, is_kept


def ask_kernel(asked: Asked) -> Iterator[Answer]:
    for part, given, faults in (
        ("sysctls", asked.plan.sysctls, _other_sysctls),
        ("kernelModules", asked.plan.modules, _other_parameters),
        ("kernelArguments", asked.plan.arguments, _other_arguments),
    ):
        if given:
            yield Answer(part, fault=next(faults(asked), None))


def _other_sysctls(asked: Asked) -> Iterator[Fault]:
    for name, value in asked.plan.sysctls.items():
        if is_pattern(name):
            if not matches(asked.machine.root, name):
                seen = f"sysctls[{name}] matches no setting of this kernel"
                yield Fault(Reason.RUNTIME_NOT_READING, seen, "correct it, or load its module")
        # Each was read back when it was set, but the kernel ties some to others.
        elif is_overridden(asked.machine.root, name, value):
            seen = f"sysctls[{name}] was changed again, as by another sysctl or spelling"
            fix = "keep only one of the two in the layers, or else set it once on the host"
            yield Fault(Reason.OVERRIDDEN, seen, fix)


def _other_parameters(asked: Asked) -> Iterator[Fault]:
    modules = asked.machine.modules
    for name, value in parameters(asked.plan.modules):
        found = modules.read(name)
        if not found or modules.is_settable(name):  # the agent has set such a one, and read it
            continue
        if not is_kept(name, *(flag_as_digit(v).replace(",", " ") for v in (value, found))):
            seen = f"the kernel runs with {name}={found}, which is fixed once the module is loaded"
            fix = f"add {name}={value} to kernelArguments, which reboots the host"
            yield Fault(Reason.RUNTIME_NOT_READING, seen, fix)


def _other_arguments(asked: Asked) -> Iterator[Fault]:
    ours = asked.plan.arguments
    booted = (asked.machine.root.content("/proc/cmdline") or b"").decode(errors="replace").split()
    last = {kernel_name(word): word for word in booted}
    for argument in ours:
        if argument not in booted:
            seen = f"the running kernel was booted without {argument}"
            fix = "check that the host boots its boot loader's default entry, and reboot it"
            yield Fault(Reason.RUNTIME_NOT_READING, seen, fix)
        elif (winner := last[kernel_name(argument)]) not in ours:
            seen = f"{winner} comes after {argument} on the kernel's command line"
            yield Fault(Reason.OVERRIDDEN, seen, "take it out of the boot loader's config")
