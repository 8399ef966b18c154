"""Write the reference's tables of commands, settings, providers and limits, from the code."""

import argparse
import importlib
import json

from peterlite._core.risk import CATEGORIES
from peterlite._frontends import cli, slash_commands
from peterlite._models import endpoints
from peterlite._system import project, settings_schema

# What is bounded, its unit, and the constant that bounds it. A unit of "B" is bytes.
LIMITS = {
    "Running code": [
        ("A step's code", "characters", "_analysis.names.LONGEST_CODE"),
        ("A step's time, by default", "seconds", "_tools.python.DEFAULT_TIMEOUT"),
        ("Output that the model sees of a step", "characters", "_workspace.output.SHOWN"),
        ("Output kept from each end", "characters", "_workspace.output.KEPT_AT_EACH_END"),
        ("Identical steps that end a run", "", "_agent.turn._MOST_REPEATS"),
        ("`peter()` calls inside one another", "", "_agent.gate.MAX_DEPTH"),
        ("`peter()` calls in one step", "", "_agent.gate.MAX_CALLS"),
        ("Figures kept of a turn", "", "_workspace.figures.MOST_KEPT"),
        ("Figures sent of a step", "", "_tools.helpers.pictures.MAX_FIGURES"),
        ("An image for the model", "bytes", "_tools.basic.MAX_IMAGE_BYTES"),
        ("Text that `peter.read` returns", "characters", "_tools.helpers.files.MAX_CHARACTERS"),
        ("A shell command that is read", "characters", "_analysis.commands._LONGEST"),
        ("Elements of a container that are rated", "", "_analysis.values._SAMPLE"),
        ("Paths that undo scans", "", "_workspace.undo.scan._SCANNED"),
        ("Unnamed files copied before a program starts", "", "_workspace.undo.scan._OTHERS"),
    ],
    "Models": [
        ("A conversation, before it is summarised", "tokens", "_agent.conversation._MOST_TOKENS"),
        ("Descriptions of attached tables", "tokens", "_agent.prompt._DESCRIBED"),
        ("Other variables that are listed", "", "_agent.prompt._LISTED"),
        ("A file of instructions", "characters", "_agent.skills.MAX_INSTRUCTIONS"),
        ("Descriptions of skills", "characters", "_agent.skills.MAX_CATALOG"),
        ("A reply", "B", "_models.decoding.MAX_REPLY_BYTES"),
        ("One event of a stream", "B", "_models.decoding.MAX_EVENT_BYTES"),
        ("Depth of JSON", "", "_core.schema.MAX_DEPTH"),
        ("A wait that a server asks for", "seconds", "_models.remote.LONGEST_RETRY_AFTER"),
        ("Redirects within one origin", "", "_system.http._MAX_REDIRECTS"),
        ("Life of a key from `api_key_command`", "seconds", "_models.command.KEPT_SECONDS"),
        ("Ollama's window, by default", "tokens", "_models.ollama.DEFAULT_WINDOW"),
        ("Idle `claude` or `codex` processes", "", "_models.cli.MAX_IDLE"),
        ("A result that a cassette stores whole", "characters", "_replay.noise.STORED"),
    ],
    "The sandbox": [
        ("Processes", "", "_features.sandbox.supervisor.MOST_PROCESSES"),
        ("Threads", "", "_features.sandbox.supervisor.MOST_THREADS"),
        ("Cores", "", "_features.sandbox.kernel._MOST_CORES"),
        ("JSON that comes back", "B", "_features.sandbox.plain_data.MOST_JSON"),
        ("All that comes back", "B", "_features.sandbox.plain_data.MOST_BYTES"),
        (
            "Variables copied back, a step",
            "B",
            "_features.sandbox.plain_data.MOST_OF_VARIABLES",
        ),
        ("Idle workers", "", "_features.sandbox.tool._MOST_IDLE"),
        ("Children at once, of a call in the code", "", "_features.sandbox.tool._MOST_PARALLEL"),
    ],
    "Teams, decisions and harnesses": [
        ("Members of a team at once, by default", "", "_features.teams.plan._MOST_MEMBERS"),
        ("Failures in a row that end a batch", "", "_features.decisions.batch._FAILURES_IN_A_ROW"),
        ("`never` rules", "", "_features.coaching.parts.MAX_NEVER"),
        ("`require` rules", "", "_features.coaching.parts.MAX_REQUIRE"),
        ("Rounds of review", "", "_features.coaching.parts.MAX_ROUNDS"),
        ("A note", "characters", "_features.coaching.parts.MAX_NOTE"),
        ("A review, or a rule's text", "characters", "_features.coaching.parts.MAX_TEXT"),
        ("A harness's skills", "B", "_features.coaching.parts.MAX_SKILL_BYTES"),
        ("Coaching runs at once", "", "_features.coaching.call.MOST_AT_ONCE"),
    ],
    "Servers and standing agents": [
        ("A request to a server of peterlite's", "B", "_system.loopback.MAX_REQUEST_BYTES"),
        ("A message from an MCP server", "B", "_system.jsonrpc.MAX_MESSAGE_BYTES"),
        ("Wait before reconnecting to one", "seconds", "_features.mcp.client.LONGEST_DELAY"),
        ("An artifact's files", "B", "_features.artifacts.versions.MAX_SOURCE_BYTES"),
        ("An artifact's start", "seconds", "_features.artifacts.publishing.START_SECONDS"),
        ("A looper's message", "B", "_features.looper.MAX_TEXT_BYTES"),
        ("A result of a looper's tool", "characters", "_features.looper.turn.MAX_OUTPUT"),
        ("History that a looper sends", "characters", "_features.looper.history.MAX_CHARACTERS"),
        ("An Org agent's instructions", "characters", "_features.org.agents.MAX_INSTRUCTIONS"),
        ("An Org agent's tools", "", "_features.org.assistant.MAX_TOOLS"),
        ("An Org's skill", "B", "_features.org.manager.MAX_SKILL_BYTES"),
        ("Calls in an Org's audit", "", "_features.org.hub.MAX_AUDIT"),
    ],
}


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def code(*names):
    return ", ".join(f"`{name}`" for name in names if name)


def limits():
    for title, rows in LIMITS.items():
        yield f"## {title}"
        yield table(["What", "Limit"], [[what, amount(*limit)] for what, *limit in rows])


def amount(unit, constant):
    module, _, name = constant.rpartition(".")
    value = getattr(importlib.import_module(f"peterlite.{module}"), name)
    if unit == "B":
        value, unit = (value / 2**20, "MiB") if value >= 2**20 else (value / 2**10, "KiB")
    return f"{value:,.0f} {unit}".strip()


def commands():
    yield (
        "`peterlite` and `python -m peterlite` are the same. The exit status is 0 for success, 1\n"
        "if the run failed, 2 for wrong usage, and 130 after Ctrl-C."
    )
    for name, purpose in cli._COMMANDS.items():
        parser = argparse.ArgumentParser()
        cli._add_arguments(name, parser)
        yield from command(name, purpose, parser)
    yield "## In the console"
    built_in = slash_commands._BUILT_IN.items()
    rows = [[code(f"/{name} {takes}".strip()), does] for name, (takes, _, does) in built_in]
    yield table(["Command", "What it does"], rows)
    yield table(["Typing", "What it does"], map(list, slash_commands._KEYS.items()))


def command(name, purpose, parser):
    """Describe a command from its parser. `--help` itself varies with the version of Python."""
    actions = [action for action in parser._actions if action.dest != "help"]
    if actions and isinstance(inner := actions[0], argparse._SubParsersAction):
        for choice in inner._choices_actions:
            yield from command(f"{name} {choice.dest}", choice.help, inner.choices[choice.dest])
        return
    yield f"## `peterlite {name}`"
    purpose = purpose.replace("__main__", "`__main__`")
    yield f"{purpose[0].upper()}{purpose[1:]}. {parser.epilog or ''}".strip()
    rows = [[code(argument(action)), (action.help or "").replace("<", "\\<")] for action in actions]
    yield table(["Argument", "Meaning"], rows)


def argument(action):
    value = "|".join(action.choices or ()) or action.metavar or action.dest.upper()
    return " ".join([*action.option_strings, *[value] * (action.nargs != 0)])


def leaves(schema, at=()):
    for name, inner in schema.items():
        yield from leaves(inner, (*at, name)) if isinstance(inner, dict) else [(*at, name)]


def default(key):
    value = settings_schema.DEFAULTS.get(key)
    return "" if value is None else code(json.dumps(value).replace("Infinity", "inf"))


def configuration():
    yield "## Settings"
    variables = {(key,): name for name, key in settings_schema.VARIABLES.items()}
    rows = [
        [code(".".join(key).replace("*", "NAME")), default(key), code(variables.get(key))]
        for key in leaves(settings_schema.SETTINGS)
    ]
    yield table(["Key", "Default", "Variable"], rows)
    yield f"The keys of a policy are {code(*settings_schema.POLICY)}."
    yield f"Trust covers {code(*project.GATED)}."
    yield f"The categories of a rule are {code(*CATEGORIES)}."
    yield "## Providers"
    rows = [
        [code(name), code(row["api"]), code(*row["keys"]), code(*row["urls"]), code(row["model"])]
        for name, row in endpoints.PROVIDERS.items()
    ]
    yield table(["Name", "API", "Key", "Another address", "Default model"], rows)
    yield "## Short names of models"
    rows = [[code(name), code(meaning)] for name, meaning in endpoints.ALIASES.items()]
    rows += [
        [code(name), f"The newest {code(family)} of {code(provider)}"]
        for name, (provider, family) in endpoints.FAMILIES.items()
    ]
    yield table(["Name", "Means"], rows)
