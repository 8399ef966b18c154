"""The `doctor` command: what is in force, and why. It contacts nothing and writes nothing."""

from __future__ import annotations

import argparse
import json
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from .. import __version__
from .._core.errors import ConfigError, PeterWarning
from .._system import places, project, secrets, settings, trustfile
from .terminal import columns, say, show

_ROLES = ("user", "project", "trust", "policy", "policy")  # of `Settings.files`
_VARIABLE_ENDS = ("_PROXY", "_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR", "_BASE_URL", "_ENDPOINT")


def add_doctor(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite doctor`, which contacts nothing and writes nothing."""
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(handler=_doctor)


def _doctor(arguments: argparse.Namespace) -> int:
    secrets.remember_environment()
    root = places.project_root()
    report: dict[str, Any] = {
        "format": "peterlite-doctor",
        "version": 1,
        "peterlite": __version__,
        "python": sys.version.split()[0],
        "project": str(root),
        "problems": [],
    }
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PeterWarning)  # the report lists what is not applied
            report |= _in_force(settings.current())
        report |= {
            "trusted": project.is_trusted(root),
            "trust": project.standing(root),
            "consents": trustfile.names("providers"),
        }
    except ConfigError as error:
        report["problems"].append(str(error))
    if arguments.json:
        print(json.dumps(secrets.redact_json(report), indent=2))
    else:
        _print(report)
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
            key: {"value": _shown(key, value), **source(origin)}
            for key, value, origin in now.items()
            if not key.startswith("permissions.")
        },
        "rules": [{"effect": e, "rule": rule, **source(origin)} for e, rule, origin in now.rules],
        "policy": {name: getattr(policy, name) for name in ("max_mode", "context", "providers")},
        "ignored": [
            {"key": key, "value": _shown(key, value), "why": why, **source(origin)}
            for key, value, origin, why in now.ignored
        ],
        "variables": {
            name: value
            for name, value in environment
            if name.startswith("PETERLITE_") or name.upper().endswith(_VARIABLE_ENDS)
        },
        "secrets": sorted(os.environ.keys() - secrets.clean_environment().keys()),
    }


def _shown(key: str, value: Any) -> Any:
    """Hide a setting that may hold a key, since people paste this report into tickets."""
    if not key.startswith("providers."):
        return value
    if ".headers." in key or ".query." in key or key.endswith(".api_key_command"):
        return "(hidden)"
    if isinstance(value, str):
        secrets.remember_within(key, value)
    return value


def _print(report: dict[str, Any]) -> None:
    show(f"peterlite {report['peterlite']}, Python {report['python']}")
    for problem in report["problems"]:
        say(problem)
    if report["problems"]:
        return
    show(f"The project {report['project']} is {report['trust']}.")
    files = report["files"]
    values = report["settings"].items()
    _table("Files", ((f["role"], _path_text(f)) for f in files))
    _table("Settings", ((key, _text(one["value"]), one["origin"]) for key, one in values))
    _table("Rules", ((one["effect"], one["rule"], one["origin"]) for one in report["rules"]))
    _table("Policy", ((k, _text(v)) for k, v in report["policy"].items() if v is not None))
    _table(
        "Not applied",
        ((i["key"], _text(i["value"]), f"{i['why']} ({i['origin']})") for i in report["ignored"]),
    )
    _table("Providers you agreed to", ((name,) for name in report["consents"]))
    _table("Variables", report["variables"].items())
    _table("Variables kept secret", ((name,) for name in report["secrets"]))


def _path_text(file: dict[str, Any]) -> str:
    return str(file["path"]) if file["exists"] else f"{file['path']} (absent)"


def _text(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _table(title: str, lines: Iterable[Sequence[str]]) -> None:
    rows = [[secrets.redact(cell) for cell in line] for line in lines]
    show(f"\n{title}" + ("" if rows else ": none"))
    for line in columns(rows, 32):
        show(f"  {line}")
