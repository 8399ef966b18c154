"""Names, signatures, flags, settings and events, as `interface.txt` pins them. They may only grow.

After adding to them, write the output of this file, run as a script, to `interface.txt`.
"""

import argparse
import inspect
from pathlib import Path

import peterlite
from peterlite._core.messages import EVENT_TYPES
from peterlite._features.artifacts import publishing
from peterlite._features.org import agents, hub, manager
from peterlite._frontends import cli
from peterlite._system import settings_schema

# Classes that users call, but get from us and cannot import.
HANDED_OUT = {
    "Org.agents": agents.Agents,
    "Org.agents.get()": agents.AgentHandle,
    "Org.connections": manager.Connections,
    "Org.hub": hub.Hub,
    "Org.person": hub.Actor,
    "Org.skills": manager.Skills,
    "artifacts()": publishing.Artifacts,
    "artifacts()[id]": publishing.Artifact,
}


def signature(function):
    """Each parameter's name, kind and plain default; no annotation."""
    try:
        whole = inspect.signature(function)
    except ValueError:  # an exception class with Python's own constructor
        return ""
    parameters = [
        p.replace(annotation=p.empty, default=_plain(p.default))
        for p in whole.parameters.values()
        if p.name not in ("self", "misspelled") and not p.name.startswith("_")
    ]
    return str(inspect.Signature(parameters, __validate_parameters__=False)).replace(
        "Ellipsis", "..."
    )


def _plain(default):
    is_plain = isinstance(default, int | float | str | None) or default == ()
    return default if default is inspect.Parameter.empty or is_plain else ...


def interface():
    exported = {name: getattr(peterlite, name) for name in peterlite.__all__}
    for name, thing in (exported | HANDED_OUT).items():
        kind = thing if isinstance(thing, type) else type(thing)
        is_made_by_us = name in (
            "Session",
            "Harness",
            "Decision",
            "Decisions",
            "Extractions",
            "Model",
            *HANDED_OUT,
        )
        yield name + ("" if is_made_by_us else signature(thing))
        for base in kind.__bases__ if thing is kind and issubclass(kind, BaseException) else ():
            yield f"{name} < {base.__name__}"
        ours = [base for base in kind.__mro__ if base.__module__.startswith("peterlite")]
        members = {member for base in ours for member in vars(base) if member[0] != "_"}
        members -= {*dir(kind.__base__)} if issubclass(kind, BaseException) else set()
        members -= {*getattr(kind, "__dataclass_fields__", ())}  # its signature has those
        for member in sorted(members) if name != "peter" else ():
            found = inspect.getattr_static(kind, member)
            is_method = inspect.isfunction(getattr(found, "__func__", found))
            yield f"{name}.{member}" + (signature(getattr(kind, member)) if is_method else "")


def commands(parser, name):
    """Each command with its flags, the values that they take, and its arguments."""
    words = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from commands(inner, f"{name} {word}")
        elif action.dest != "help":
            word = "|".join(action.option_strings) or (action.metavar or action.dest).upper()
            words.append(word + "=" * bool(action.choices) + ",".join(action.choices or ()))
    yield " ".join([name, *words])


def command_line():
    for word in cli._COMMANDS:
        lines = commands(cli._parser(word), "$ peterlite")
        yield from (line for line in lines if line.split()[2:3] == [word])


def keys_of(table, start):
    for name, shape in table.items():
        yield from keys_of(shape, f"{start}{name}.") if isinstance(shape, dict) else [start + name]


def pinned():
    yield from interface()
    yield from command_line()
    yield from keys_of(settings_schema.SETTINGS, "settings.toml: ")
    yield from keys_of(settings_schema.POLICY, "policy.toml: ")
    yield from (f"event: {kind}" for kind in EVENT_TYPES)


def test_the_interface_is_as_pinned():
    assert list(pinned()) == Path(__file__).with_name("interface.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*pinned(), sep="\n")
