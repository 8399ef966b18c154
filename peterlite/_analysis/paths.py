"""Judge the risk of using one path, environment variable or secret."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from .._core.risk import Effect

Action = Literal["read", "write", "delete"]
ANY_FILE = Effect(  # not even the guard will see which, so every rule against a write covers it
    3,
    "file_write",
    "could write any file (give peter.sql the query, with the path in it as a plain string)",
    path="*",
    native=True,
)
CLEARS_WORKSPACE = Effect(4, "critical", "may delete every variable in the workspace")

# These see paths in lower case, with forward slashes. Compiling them would slow every start.
_DEVICE = (
    r"/dev/(null|zero|u?random|stdout|stderr|tty|pts/\d+|fd/[12])"
    r"|/proc/\w+/fd/([12]|pipe:.*)|(//\./)?nul"
)
_SECRET = (
    r"/(\.env(rc|\.(?!example$|sample$|template$|dist$)[^/]+)?|[^/]+\.(env|p12|pfx|ppk)"
    r"|[._]netrc|\.pgpass|\.pypirc|\.npmrc|\.git-credentials|\.credentials\.json|secrets\.toml"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.kube/config|\.docker/config\.json|\.codex/auth\.json"
    r"|gh/hosts\.yml|huggingface/token|etc/shadow|proc/.+/environ"
    r"|(\.ssh|\.aws|\.azure|\.gnupg|\.config/gcloud)(/.*)?(?<!\.pub)"
    r"|\.?peterlite/(credentials|auth|tokens)(\.[^/]*|/.*)?)$"
)
_CONTROL = (
    r"/(\.peterlite(?!/artifacts(/|$))(/.*)?|cassettes/[^/]*\.jsonl|\.git/(hooks(/.*)?|config)"
    r"|\.mcp\.json|\.(cursor|vscode|pi)/mcp\.json|\.codex/config\.toml|\.claude\.json"
    r"|claude_desktop_config\.json)$"
)
_INSTRUCTIONS = (
    r"/((agents|claude|gemini|skill|copilot-instructions)(\.local)?\.md|\.cursorrules"
    r"|\.(claude|agents|cursor)/.+)$"
)
_GIT = r"/\.git(/|$)"


class PathContext(NamedTuple):
    """Where code runs. Paths are absolute and resolved."""

    project: str
    home: str
    cwd: str
    control: tuple[str, ...] = ()  # peterlite's own files and folders
    secret_name: Callable[[str], bool] = lambda name: False  # is this variable a secret?
    secret_in: Callable[[str], str] = lambda text: ""  # the name of a known secret in this text


def inside(path: str, folder: str) -> bool:
    """Tell whether `path` is `folder` or lies below it."""
    path, folder = os.path.normcase(path), os.path.normcase(folder)
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def resolve(path: str, path_context: PathContext, *, follow: bool = True) -> str:
    """Return the real, absolute form of a path. Deleting a link does not `follow` it."""
    if path == "~" or path.startswith(("~/", "~" + os.sep)):
        path = path_context.home + path[1:]
    path = os.path.join(path_context.cwd, path.replace("\0", ""))[:4096]
    folder, name = os.path.split(path)
    if re.fullmatch(_DEVICE, path):
        return path
    if follow or name in ("", ".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(folder), name)


def shown_path(path: str, project: str) -> str:
    """Return a path as reports give it: in the project, relative and with forward slashes."""
    relative = path[len(project) :].replace(os.sep, "/").lstrip("/")
    return relative if relative and inside(path, project) else path


def file_effect(action: Action, path: str, path_context: PathContext, verb: str = "") -> Effect:
    """Judge an absolute, resolved path by its spelling alone. `verb` replaces "writes"."""
    plain = path.replace(os.sep, "/").lower()
    ours = inside(path, path_context.project)
    shown = shown_path(path, path_context.project)
    if action != "delete" and re.fullmatch(_DEVICE, plain):
        return Effect(0, "read", f"uses {path}")
    # Folders above the project say nothing about the files in it.
    tail = "/" + plain[len(path_context.project) :].lstrip("/") if ours else plain
    if action == "read":
        stores = (os.path.join(own, "auth") for own in path_context.control)  # wherever links lead
        if re.search(_SECRET, tail) or any(inside(path, store) for store in stores):
            return Effect(3, "secret", f"reads the secrets in {shown}", path=path, secret="*")
        where = "" if ours else ", outside the project"
        return Effect(0 if ours else 1, "read", f"reads {shown}{where}", path=path)
    deletes = action == "delete"
    text = f"{verb} {shown}" if verb else f"{action}s {shown}"
    effect = Effect(3 if deletes else 2, f"file_{action}", text, path=path)
    if deletes and not ours:
        effect = effect._replace(alarm="delete_outside")
    for place, what in (
        (path_context.home, "your home folder"),
        (path_context.project, "the whole project"),
    ):
        if deletes and inside(place.lower(), path.lower()):
            return Effect(4, "critical", f"{text}, {what}", path=path, alarm="delete_outside")
    if _controls(path.lower(), tail, deletes, path_context):
        text += ", which controls what may run"
        return effect._replace(level=4, category="control", text=text)
    for pattern, what in (
        (_SECRET, "which holds secrets"),
        (_INSTRUCTIONS, "which instructs agents"),
        (_GIT, "part of the git repository"),
    ):
        if re.search(pattern, tail):
            return effect._replace(level=3, text=f"{text}, {what}")
    return effect if ours else effect._replace(level=3, text=f"{text}, outside the project")


def listing_effect(pattern: str, path_context: PathContext) -> Effect:
    """Describe a look at the names that fit a pattern. No rule on a path covers it."""
    text = f"lists {shown_path(pattern, path_context.project)}"
    return Effect(0, "read", text, listed=pattern)


def counts_within(effect: Effect, *, writes: bool = True) -> bool:
    """Tell whether an effect of a recipe or a module counts for the command that uses it.

    A write to a computed path does not, or any rule against a write would refuse most commands.
    """
    changes_known_path = os.path.isabs(effect.path) and effect.level > 1 and not effect.secret
    return effect.category in ("file_delete", "critical") or (writes and changes_known_path)


def instructs_agents(path: str) -> bool:
    """Tell whether a file holds instructions for agents, as AGENTS.md does."""
    return bool(re.search(_INSTRUCTIONS, path.replace(os.sep, "/").lower()))


def named_effect(action: Action, path: str | None, path_context: PathContext) -> Effect:
    """Judge a path as code spells it. None is a computed one, which is left to the guard."""
    if path is not None:
        effect = file_effect(
            action, resolve(path, path_context, follow=action != "delete"), path_context
        )
        if action == "read" and not effect.secret:  # .env may be a link to a file of any name
            spelled = file_effect(
                action, os.path.normpath(os.path.join(path_context.cwd, path)), path_context
            )
            return spelled._replace(path=effect.path) if spelled.secret else effect
        return effect
    if action == "read":
        return Effect(0, "read", "reads a file at a computed path", path="?")
    if action == "write":
        return Effect(2, "file_write", "writes a file at a computed path", is_computed=True)
    return Effect(3, "file_delete", "deletes a file at a computed path", is_computed=True)


def variable_effect(name: str | None) -> Effect:
    """Judge setting an environment variable: some of them move the places judged above."""
    if name is None:
        text = "may change the whole environment"
        return Effect(3, "session", text, variable="*", alarm="move_home")
    # The guard judges the real name of a computed one.
    text = f"sets the variable {name or 'of a computed name'}"
    effect = Effect(2, "session", text, variable=name or "*")
    key = name.upper()
    if key.startswith("PETERLITE_"):
        return effect._replace(level=4, category="control", alarm="move_home")
    if re.fullmatch(r"HOME|USERPROFILE|(LOCAL)?APPDATA|XDG_\w+", key):
        return effect._replace(level=3, alarm="move_home")
    return effect


def secret_read(name: str, any_secret: str = "secrets") -> Effect:
    """Return the effect of reading a secret. For the name "*", the finding says `any_secret`."""
    what = any_secret if name == "*" else f"the secret {name}"
    return Effect(3, "secret", f"reads {what}", secret=name)


def secret_sent(name: str) -> Effect:
    """Return the effect of sending a secret out of the process."""
    what = "secrets" if name == "*" else f"the secret {name}"
    return Effect(4, "critical", f"sends {what} out", secret=name, alarm="send_secret")


def _controls(path: str, tail: str, deletes: bool, path_context: PathContext) -> bool:
    """Tell whether changing this path changes what peterlite allows to run."""
    if re.search(_CONTROL, tail) or (deletes and tail.endswith("/cassettes")):
        return True
    if inside(path, os.path.join(path_context.project, ".peterlite", "artifacts").lower()):
        return False
    return any(
        inside(path, own) or (deletes and inside(own, path))
        for own in map(str.lower, path_context.control)
    )
