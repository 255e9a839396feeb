"""What programs and scripts can rely on, as plain data.

At a release, `python -m tests.released.interface > tests/released/COMMIT.json` records it.
"""

import argparse
import dataclasses
import enum
import inspect
import json
from importlib import import_module

import fairseq_ext
from fairseq_ext.cli.main import COMMANDS


def describe_interface():
    return {"python": _python_names(), "commands": _commands(), "fairseq": _registered()}


def _python_names():
    """Each public name and member. A callable has its parameters, and anything else None."""
    names = {}
    for name in (*fairseq_ext.__all__, "register"):
        value = getattr(fairseq_ext, name)
        names[name] = _parameters(value)
        if inspect.isclass(value):
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            own = [key for base in value.__mro__ if _is_ours(base) for key in vars(base)]
            for member in {*own, *(field.name for field in fields)}:
                if not member.startswith("_"):
                    names[f"{name}.{member}"] = _parameters(getattr(value, member, None))
    return dict(sorted(names.items()))


def _is_ours(cls):
    return cls.__module__.startswith("fairseq_ext.")


def _parameters(value):
    """As in a signature, but `*name` marks a keyword-only one."""
    if not callable(value):
        return None
    parameters = []
    for parameter in inspect.signature(value).parameters.values():
        text, default = (
            "*" * (parameter.kind == parameter.KEYWORD_ONLY) + parameter.name,
            parameter.default,
        )
        if default is not parameter.empty:
            text += f"={default.__name__ if inspect.isfunction(default) else repr(default)}"
        parameters.append(text)
    return parameters


def _commands():
    flags = {}
    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        import_module(f"fairseq_ext.cli.{command.replace('-', '_')}").add_arguments(parser)
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                facts = {key: getattr(action, key) for key in ("nargs", "const", "required")}
                facts["default"] = parser.get_default(action.dest)
                flags[f"{command} {flag}"] = _flag(repr(facts), action.choices)
    return flags


def _registered():
    fairseq_ext.register()
    from fairseq import criterions, models, tasks

    registries = {
        "--task": (tasks.TASK_REGISTRY, tasks.TASK_DATACLASS_REGISTRY),
        "--arch": (models.ARCH_MODEL_REGISTRY, models.MODEL_DATACLASS_REGISTRY),
        "--criterion": (criterions.CRITERION_REGISTRY, criterions.CRITERION_DATACLASS_REGISTRY),
    }
    flags = {}
    for group, (classes, configs) in registries.items():
        for name in sorted(name for name, cls in classes.items() if _is_ours(cls)):
            # Checkpoints name their task's and their criterion's class.
            flags[f"{group} {name}"] = _flag("" if group == "--arch" else classes[name].__name__)
            for field in dataclasses.fields(configs[name]):
                is_choice = isinstance(field.type, enum.EnumMeta)
                kind = "choice" if is_choice else inspect.formatannotation(field.type)
                flags[f"{group} {name} {field.name}"] = _flag(
                    f"{kind} = {field.default!r}", list(map(str, field.type)) if is_choice else ()
                )
    return flags


def _flag(facts, choices=()):
    """What must stay as it is, and then the choices, to which a release may add."""
    return [facts, *(choices or ())]


if __name__ == "__main__":
    groups = (
        f' "{group}": {{\n'
        + ",\n".join(f"  {json.dumps(name)}: {json.dumps(facts)}" for name, facts in rows.items())
        + "\n }"
        for group, rows in describe_interface().items()
    )
    print("{\n" + ",\n".join(groups) + "\n}")
