"""The short commands: `init`, `doctor`, `login`, `models`, `sessions`, `blocks`, `export`."""

from __future__ import annotations

import argparse
import json
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from .. import __version__
from .._core.errors import ConfigError, PeterWarning
from .._models import catalog
from .._models.listing import ModelInfo, models, providers
from .._system import places, project, secrets, settings
from .._system.files import decode
from .output import say, show

if TYPE_CHECKING:
    from .._features.scripts.exporting import BlockInfo


def add_init(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite init`."""
    parser.add_argument("path", nargs="?", help="the project's folder (default: this one)")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--trust",
        action="store_true",
        help="let its settings, extensions, agents and MCP servers apply, as they are now",
    )
    choice.add_argument("--untrust", action="store_true", help="take that back, and make nothing")
    parser.set_defaults(handler=_init)


def _init(arguments: argparse.Namespace) -> int:
    path = arguments.path or "."
    if arguments.untrust:
        show(f"{project.trust(path, revoke=True)} is not trusted.")
        return 0
    around = places.project_root(path)
    is_inside = (around / places.FOLDER).is_dir()
    # Trusting from a subfolder must not start a new project there, which would hide the rules.
    if not (arguments.trust and is_inside and arguments.path is None):
        folder = project.init(path)
        show(f"{folder} is ready.")
        if is_inside and folder.parent != around:
            say(f"the settings and rules of {around} no longer apply in {folder.parent}")
    if arguments.trust:
        root = project.trust(path)
        show(f"{root} is trusted, until one of these changes or another is added:")
        show("\n".join(f"  {name}" for name in project.fingerprint(root)) or "  (no files yet)")
    return 0


_ROLES = ("user", "project", "trust", "policy", "policy")  # of `Settings.files`
_VARIABLE_ENDS = ("_PROXY", "_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR", "_BASE_URL", "_ENDPOINT")


def add_doctor(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite doctor`, which contacts nothing and writes nothing."""
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(handler=_doctor)


def _doctor(arguments: argparse.Namespace) -> int:
    from .._features.sandbox.kernel import obstacle

    secrets.remember_environment()
    root = places.project_root()
    why_no_sandbox = obstacle()
    report: dict[str, Any] = {
        "format": "peterlite-doctor",
        "version": 1,
        "peterlite": __version__,
        "python": sys.version.split()[0],
        "project": str(root),
        "sandbox": {"available": not why_no_sandbox, "reason": why_no_sandbox},
        "problems": [],
    }
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PeterWarning)  # the report lists what is not applied
            report |= _in_force(settings.current())
        report |= {
            "trusted": project.is_trusted(root),
            "trust": project.standing(root),
            "consents": project.list_consents("providers"),
        }
    except ConfigError as error:
        report["problems"].append(str(error))
    if arguments.json:
        print(json.dumps(secrets.redact_json(report), indent=2))
    else:
        _print_report(report)
    return 1 if report["problems"] else 0


def _in_force(now: settings.Settings) -> dict[str, Any]:
    def source(origin: settings.Origin) -> dict[str, Any]:
        return {"origin": str(origin), "layer": origin.layer}

    policy = now.policy
    environment = sorted(os.environ.items())
    return {
        "files": [
            {"role": role, "path": str(path), "exists": os.path.exists(path)}
            for role, path in zip(_ROLES, now.files, strict=False)
        ],
        "settings": {
            key: {"value": _without_keys(key, value), **source(origin)}
            for key, value, origin in now.items()
            if not key.startswith("permissions.")
        },
        "rules": [{"effect": e, "rule": rule, **source(origin)} for e, rule, origin in now.rules],
        "policy": {name: getattr(policy, name) for name in ("max_mode", "context", "providers")},
        "ignored": [
            {"key": key, "value": _without_keys(key, value), "why": why, **source(origin)}
            for key, value, origin, why in now.ignored
        ],
        "variables": {
            name: value
            for name, value in environment
            if name.startswith("PETERLITE_") or name.upper().endswith(_VARIABLE_ENDS)
        },
        "secrets": sorted(os.environ.keys() - secrets.clean_environment().keys()),
    }


def _without_keys(key: str, value: Any) -> Any:
    """Hide a setting that may hold a key, since people paste this report into tickets."""
    if not key.startswith("providers."):
        return value
    if ".headers." in key or ".query." in key or key.endswith(".api_key_command"):
        return "(hidden)"
    if isinstance(value, str):
        secrets.remember_within(key, value)
    return value


def _print_report(report: dict[str, Any]) -> None:
    show(f"peterlite {report['peterlite']}, Python {report['python']}")
    for problem in report["problems"]:
        say(problem)
    if report["problems"]:
        return
    show(f"The project {report['project']} is {report['trust']}.")
    if report["sandbox"]["available"]:
        show("Sandbox: available (Landlock and seccomp)")
    else:
        show(f"Sandbox: not available: {report['sandbox']['reason']}")
    files = report["files"]
    values = report["settings"].items()
    _print_table("Files", ((f["role"], _path_text(f)) for f in files))
    _print_table(
        "Settings", ((key, _value_text(one["value"]), one["origin"]) for key, one in values)
    )
    _print_table("Rules", ((one["effect"], one["rule"], one["origin"]) for one in report["rules"]))
    _print_table(
        "Policy", ((k, _value_text(v)) for k, v in report["policy"].items() if v is not None)
    )
    _print_table(
        "Not applied",
        (
            (i["key"], _value_text(i["value"]), f"{i['why']} ({i['origin']})")
            for i in report["ignored"]
        ),
    )
    _print_table("Providers you agreed to", ((name,) for name in report["consents"]))
    _print_table("Variables", report["variables"].items())
    _print_table("Variables kept secret", ((name,) for name in report["secrets"]))


def _path_text(file: dict[str, Any]) -> str:
    return str(file["path"]) if file["exists"] else f"{file['path']} (absent)"


def _value_text(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _print_table(title: str, lines: Iterable[Sequence[str]]) -> None:
    rows = [[secrets.redact(cell) for cell in line] for line in lines]
    show(f"\n{title}" + ("" if rows else ": none"))
    for line in _aligned_rows(rows, 32):
        show(f"  {line}")


def _aligned_rows(rows: Sequence[Sequence[str]], widest: int = sys.maxsize) -> list[str]:
    """Align rows in columns. A cell longer than `widest` shifts only its own row."""
    widths = [min(max(map(len, column)), widest) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def add_login(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite login`."""
    parser.epilog = "A provider's key is asked for, or read from standard input if that is a pipe."
    parser.add_argument("name", help="chatgpt, a provider, or an MCP server's name or address")
    parser.add_argument("--logout", action="store_true", help="delete what is stored for it")
    parser.set_defaults(handler=_login)


def _login(arguments: argparse.Namespace) -> int:
    from .._features.login import login, logout, takes_key

    name = arguments.name
    if arguments.logout:
        logout(name)
        say(f"Nothing is stored for {name} now.")
    else:
        key = None
        if takes_key(name) and not sys.stdin.isatty():
            key = decode(sys.stdin.buffer.read(), "Standard input")
        say(login(name, api_key=key))
    return 0


def add_models(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite models`."""
    parser.add_argument("words", nargs="*", help="list the models whose name holds all of these")
    parser.add_argument("--all", action="store_true", help="list every model of the catalog")
    parser.add_argument("--refresh", action="store_true", help="read models.dev first")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=_models)


def _models(arguments: argparse.Namespace) -> int:
    """Print the providers and their status, or the models that match some words."""
    query = " ".join(arguments.words)
    found = models(query, refresh=arguments.refresh)
    routes = [] if query else providers()
    if not (query or arguments.all or arguments.json):
        found = [model for model in found if model.aliases]
    source = {key: catalog.current()[key] for key in ("source", "date")}
    if arguments.json:
        listed = {"providers": list(map(asdict, routes)), "models": list(map(asdict, found))}
        print(json.dumps({"catalog": source, **listed}))
        return 0
    if routes:
        rows = [(route.name, route.api or "", route.status) for route in routes]
        show("\n".join([*_aligned_rows([("PROVIDER", "API", "STATUS"), *rows]), ""]))
    if found:
        heading = ("MODEL", "WINDOW", "$/M IN", "$/M OUT", "ALIASES")
        show("\n".join(_aligned_rows([heading, *map(_model_row, found)])))
    else:
        say(f"No model in the catalog matches {query!r}. Any provider/id can still be used.")
    say(f"catalog of {source['date']}, from {source['source']}")
    return 0


def _model_row(model: ModelInfo) -> tuple[str, ...]:
    more = "+" if model.tiers else ""
    prices = [f"{model.price[k]:g}{more}" if model.price else "?" for k in ("input", "output")]
    window = f"{model.window:,}" if model.window else "?"
    return model.name, window, *prices, ", ".join(model.aliases)


def add_sessions(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite sessions`."""
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=_sessions)


def _sessions(arguments: argparse.Namespace) -> int:
    from .._agent.store import sessions

    found = sessions()
    if arguments.json:
        rows = [{**entry._asdict(), "time": entry.time.isoformat()} for entry in found]
        print(json.dumps(rows, default=str))
        return 0
    for id, time, turns, status, prompt, _ in found:
        said = prompt if status == "damaged" else " ".join(prompt.split())[:60]
        show(f"{id}  {time:%Y-%m-%d %H:%M}  {turns:3} turns  {status:8} {said}")
    if not found:
        say("no stored sessions; they are kept in a project made with `peterlite init`")
    return 0


_OUT_OF_DATE = ("stale", "conflict", "duplicate", "failed", "outdated")


def add_blocks(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite blocks`."""
    parser.add_argument("--json", action="store_true", help="print them as JSON")
    parser.add_argument("--check", action="store_true", help="exit with 1 if one is out of date")
    parser.add_argument("paths", nargs="+", metavar="FILE", help="a script, page or notebook")
    parser.set_defaults(handler=_blocks)


def add_export(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite export`."""
    parser.add_argument("path", metavar="FILE", help="a recorded script, page or notebook")
    parser.add_argument("to", metavar="NEW", help="a new .py, .ipynb, .qmd or .md file")
    parser.set_defaults(handler=_export)


def _blocks(arguments: argparse.Namespace) -> int:
    from .._features.scripts import blocks

    found = [(path, block) for path in arguments.paths for block in blocks(path)]
    if arguments.check:
        found = [(path, _with_its_data(block)) for path, block in found]
    if arguments.json:
        print(json.dumps([{"path": path, **asdict(block)} for path, block in found]))
    elif not found:
        say("no blocks; `peterlite run --write FILE` records them")
    else:
        for path, block in found:
            show(_block_row(path, block))
    statuses = {block.status for _, block in found}
    if "outdated" in statuses:
        say("`peterlite run --refresh FILE` has outdated answers written anew")
    if "unchecked" in statuses:
        say("only a run can check variables: `peterlite run --replay replay FILE`")
    return int(arguments.check and not statuses.isdisjoint(_OUT_OF_DATE))


def _with_its_data(block: BlockInfo) -> BlockInfo:
    """Mark a block as outdated if its data changed, or as unchecked if that is unknown."""
    if block.changed and block.status in ("fresh", "edited"):
        return replace(block, status="outdated")
    if block.unchecked and block.status == "fresh":
        return replace(block, status="unchecked")
    return block


def _block_row(path: str, block: BlockInfo) -> str:
    place = f"{path}:cell {block.cell}:{block.line}" if block.cell else f"{path}:{block.line}"
    prompt = " ".join((block.prompt or "").split())
    if len(prompt) > 60:
        prompt = f"{prompt[:60]}..."
    row = f"{place}  {block.id}  {block.status:8}  {block.kind:5}  {prompt}".rstrip()
    if block.status == "outdated":
        return f"{row}  (changed: {', '.join(block.changed)})"
    if block.status == "unchecked":
        return f"{row}  (not checked: {', '.join(block.unchecked)})"
    return row


def _export(arguments: argparse.Namespace) -> int:
    from .._features.scripts import export

    say(f"wrote {export(arguments.path, arguments.to)}")
    return 0
