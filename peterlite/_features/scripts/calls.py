"""What becomes of a call in a document: answered from its block, made and written, or refused."""

from __future__ import annotations

import ast
import functools
import inspect
from types import FrameType, ModuleType
from typing import Any

from ..._agent.call import Call
from ..._agent.harness import Harness, identity_of
from ..._agent.session import Session
from ..._core.errors import ReplayError, warn
from ..._replay.active import mode_from_environment
from ..._system import secrets
from .composing import given_digest
from .layout import Found, Statement, is_ask, prompt_of
from .magics import magic_text
from .recording import Recording
from .replaying import Replay
from .shapes import attached_to
from .steering import steering
from .writing import Document


def make(call: Call, document: Document, frame: FrameType) -> Session:
    """Make a call in a document: replay its block, record one, or just run it."""
    statement = document.statement(frame)
    if statement and document.runs_in_order:
        _require_order(document, statement)
    chain = document.chain
    if not (chain and chain.statement is statement and chain.session is call.session):
        chain = _begin(call, document, statement, frame) if statement else None
    if not isinstance(chain, Replay):
        document.asking(statement)
    if chain is None:
        # Its cassette may hold a request to derive copied values.
        with steering(call.session._conversation, is_recording=False):
            return call.run()
    document.chain = None
    session: Session = chain.take(call)
    document.chain = None if chain.is_complete else chain
    return session


def _begin(
    call: Call, document: Document, statement: Statement, frame: FrameType
) -> Recording | Replay | None:
    found = statement.found
    has_code = found is not None and found.block.kind == "code"
    is_direct = frame is call.caller and _literal_prompt(statement) in (None, call.prompt)
    if not (is_direct and _is_recordable(call, statement)):
        if found and has_code and (found.is_stale or is_direct) and found not in document.skipped:
            drop(document, found)
        return None
    secrets.remember_environment()
    attached = attached_to(call)
    prompts = [call.prompt, *(_foreseen(link, frame) for link in statement.links[1:])]
    given = given_digest(prompts, identity_of(call.harness), call.options.system, list(attached))
    is_stale = bool(found and (found.is_stale or found.block.fields.get("given") != given))
    if found is None:
        _require_no_stray(document, statement)
    elif has_code and is_stale:
        _set_aside(document, found, "its prompt, objects or harness changed")
    elif has_code and _wants_another(document, found):
        document.skipped.add(found)
    elif has_code:
        return Replay(document, found, call.session)
    if not document.may_write:
        return None
    return Recording(document, statement, call.session, given, is_stale, None in prompts)


def _require_order(document: Document, statement: Statement) -> None:
    """Refuse a call that would come on top of old code, or ahead of an earlier call's code."""
    document.layout.require_no_duplicate()
    for found in document.layout.blocks:
        if not found.owner or found in document.skipped or found.block.kind != "code":
            continue
        if found.is_above(statement) and found.is_outgrown:
            drop(document, found)
        elif found.owner.is_above(statement) and statement.is_above(found):
            raise ReplayError(
                f"{statement.where()}: this call stands between an earlier call and its block. "
                "Move it below the block."
            )


def drop(document: Document, found: Found) -> None:
    """Keep a block from running, and delete it if the file may be written."""
    _set_aside(document, found, "its statement can no longer have one")
    if document.may_write and found.owner:
        document.put(found.owner, None)


def _set_aside(document: Document, found: Found, why: str) -> None:
    """Skip a stale block, or raise if its call may not be made again."""
    if found.block.is_edited and not document.overwrites:
        raise ReplayError(
            f"{found.where()}: this block is stale, since {why}. You have edited it, so it is "
            "kept. Put the call back as it was, or delete the block, or replace it: "
            + document.command("--overwrite")
        )
    require_renewable(document, found, why, can_skip=document.can_skip(found))
    document.skipped.add(found)


def require_renewable(document: Document, found: Found, why: str, *, can_skip: bool) -> None:
    """Refuse the call of a stale block, unless this run may ask a model in its place."""
    is_offline = mode_from_environment() == "replay" and not document.may_write
    if is_offline or not can_skip:
        raise ReplayError(
            f"{found.where()}: this block is stale, since {why}. Delete it, or record it again: "
            + document.command("--write")
        )


def _wants_another(document: Document, found: Found) -> bool:
    """Tell whether a block that is not stale is to be recorded again all the same."""
    if found.block.is_edited:
        if document.asks_again and not document.overwrites:
            warn(f"{found.where()}: you edited this block, so it runs. --overwrite replaces it.")
        return document.overwrites
    if mode_from_environment() == "record" and not document.is_driven:
        warn(f"{found.where()}: this block runs; only `peterlite run --replay record` asks again.")
    can_retry = document.may_write and mode_from_environment() != "replay"
    has_failed = "status" in found.block.fields
    return document.asks_again or (has_failed and can_retry and document.can_skip(found))


def _require_no_stray(document: Document, statement: Statement) -> None:
    """Refuse a call with no block while a block with no call may belong to it."""
    blocks = document.layout.blocks
    following = next((found for found in blocks if statement.is_above(found)), None)
    for found in blocks:
        is_its = found is following or found.block.fields.get("call") == statement.signature
        if is_its and found.owner is None and found.block.kind == "code":
            raise ReplayError(
                f"{found.where()}: this block has no call, and the call at {statement.where()} has "
                "no block. Move it under its call, or delete it, or keep its code by deleting its "
                "two marker lines."
            )


def _is_recordable(call: Call, statement: Statement) -> bool:
    """Tell whether the statement is just this call, so that a block could replace it."""
    links, scope = statement.links, call.caller.f_globals
    if not links or statement.within or call.session.workspace is not scope:
        return False
    if not call.options.run or call.options.background:
        return False
    inner = [node for node in ast.walk(statement.node) if isinstance(node, ast.Call)]
    if any(_calls_an_agent(node, scope) for node in inner if node not in links):
        return False
    return _calls_an_agent(links[0], scope) or _literal_prompt(statement) == call.prompt


def _literal_prompt(statement: Statement) -> object:
    """Return the literal prompt, which tells the statement's call from an argument's."""
    node = prompt_of(statement.links[0]) if statement.links else None
    return node.value if isinstance(node, ast.Constant) else None


def _calls_an_agent(node: ast.Call, scope: dict[str, Any]) -> bool:
    function = resolved(node.func, scope)
    function = function.func if isinstance(function, functools.partial) else function
    return is_ask(node.func) or isinstance(function, Harness) or bool(magic_text(node))


def resolved(node: ast.expr, scope: dict[str, Any]) -> object:
    """Return what a dotted name stands for, without running the user's code."""
    if isinstance(node, ast.Attribute):
        owner = resolved(node.value, scope)
        lookup = getattr if isinstance(owner, ModuleType) else inspect.getattr_static
        return lookup(owner, node.attr, None)
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def _foreseen(link: ast.Call, frame: FrameType) -> object:
    """Return the prompt of a later call in a chain, or None if only running would tell."""
    node = prompt_of(link)
    if node is None or any(isinstance(n, ast.Call | ast.NamedExpr) for n in ast.walk(node)):
        return None
    try:
        return eval(compile(ast.Expression(node), "<prompt>", "eval"), frame.f_globals)
    except Exception:
        return None
