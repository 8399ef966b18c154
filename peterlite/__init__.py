"""A language-model agent inside a running Python process.

Names load on first use, so importing the package does no work.
"""

from __future__ import annotations

from importlib import import_module as _import_module

__version__ = "0.2.0"

TYPE_CHECKING = False  # spares importing typing
if TYPE_CHECKING:
    from ._agent.complete import complete as complete
    from ._agent.extending import register as register
    from ._agent.harness import Harness as Harness
    from ._agent.harness import peter as peter
    from ._agent.session import Session as Session
    from ._agent.session import jobs as jobs
    from ._agent.skills import Skill as Skill
    from ._agent.specs import ContextBlock as ContextBlock
    from ._agent.specs import Hook as Hook
    from ._agent.specs import Policy as Policy
    from ._agent.specs import PromptSection as PromptSection
    from ._agent.store import last as last
    from ._agent.store import resume as resume
    from ._agent.store import sessions as sessions
    from ._agent.templates import Command as Command
    from ._analysis.values import RiskRule as RiskRule
    from ._core.errors import BlockedError as BlockedError
    from ._core.errors import BudgetError as BudgetError
    from ._core.errors import ConfigError as ConfigError
    from ._core.errors import DriftError as DriftError
    from ._core.errors import NotRecordedError as NotRecordedError
    from ._core.errors import PeterError as PeterError
    from ._core.errors import PeterWarning as PeterWarning
    from ._core.errors import PlanLimitError as PlanLimitError
    from ._core.errors import ProviderError as ProviderError
    from ._core.errors import RefusedError as RefusedError
    from ._core.errors import ReplayError as ReplayError
    from ._core.errors import UncertainError as UncertainError
    from ._core.errors import UsageError as UsageError
    from ._core.messages import Event as Event
    from ._core.messages import Image as Image
    from ._core.messages import Message as Message
    from ._core.messages import Reply as Reply
    from ._core.messages import ToolCall as ToolCall
    from ._core.messages import Usage as Usage
    from ._core.model import Budget as Budget
    from ._core.model import Model as Model
    from ._core.model import Request as Request
    from ._core.risk import Risk as Risk
    from ._core.tools import Tool as Tool
    from ._core.tools import tool as tool
    from ._features.artifacts import artifacts as artifacts
    from ._features.coaching import Coaching as Coaching
    from ._features.coaching import Never as Never
    from ._features.coaching import Require as Require
    from ._features.coaching import Review as Review
    from ._features.coaching import Rules as Rules
    from ._features.coaching import coach as coach
    from ._features.coaching import tailor as tailor
    from ._features.decisions import Decision as Decision
    from ._features.decisions import Decisions as Decisions
    from ._features.decisions import Extractions as Extractions
    from ._features.decisions import decide as decide
    from ._features.decisions import extract as extract
    from ._features.login import login as login
    from ._features.login import logout as logout
    from ._features.looper import Looper as Looper
    from ._features.mcp.source import McpServer as McpServer
    from ._features.org import Org as Org
    from ._features.sandbox import Sandbox as Sandbox
    from ._features.scripts import blocks as blocks
    from ._features.scripts import document as document
    from ._features.scripts import export as export
    from ._features.teams.plan import Agent as Agent
    from ._features.teams.plan import parallel as parallel
    from ._frontends.mcp_server import serve_mcp as serve_mcp
    from ._models.choose import configure as configure
    from ._models.fake import FakeModel as FakeModel
    from ._models.listing import models as models
    from ._models.listing import providers as providers
    from ._models.provider import Provider as Provider
    from ._permissions.approval import Allow as Allow
    from ._permissions.approval import Approval as Approval
    from ._permissions.approval import Deny as Deny
    from ._permissions.policy import risk as risk
    from ._permissions.rules import permissions as permissions
    from ._replay.cassette import cassette as cassette
    from ._replay.scrub import scrub as scrub
    from ._system.envfile import load_env as load_env
    from ._system.project import init as init
    from ._system.project import trust as trust
    from ._workspace.describe import Describer as Describer
    from ._workspace.describe import describe as describe
    from ._workspace.undo import Checkpointer as Checkpointer

_MODULES = {
    "._agent.complete": "complete",
    "._agent.templates": "Command",
    "._agent.extending": "register",
    "._agent.harness": "Harness peter",
    "._agent.session": "Session jobs",
    "._agent.skills": "Skill",
    "._agent.specs": "ContextBlock Hook Policy PromptSection",
    "._agent.store": "last resume sessions",
    "._analysis.values": "RiskRule",
    "._core.errors": "BlockedError BudgetError ConfigError DriftError NotRecordedError "
    "PeterError PeterWarning PlanLimitError ProviderError RefusedError "
    "ReplayError UncertainError UsageError",
    "._core.messages": "Event Image Message Reply ToolCall Usage",
    "._core.model": "Budget Model Request",
    "._core.risk": "Risk",
    "._core.tools": "Tool tool",
    "._features.artifacts": "artifacts",
    "._features.coaching": "Coaching Never Require Review Rules coach tailor",
    "._features.decisions": "Decision Decisions Extractions decide extract",
    "._features.login": "login logout",
    "._features.looper": "Looper",
    "._features.mcp.source": "McpServer",
    "._features.org": "Org",
    "._features.sandbox": "Sandbox",
    "._features.scripts": "blocks document export",
    "._features.teams.plan": "Agent parallel",
    "._frontends.mcp_server": "serve_mcp",
    "._models.choose": "configure",
    "._models.fake": "FakeModel",
    "._models.listing": "models providers",
    "._models.provider": "Provider",
    "._permissions.approval": "Allow Approval Deny",
    "._permissions.policy": "risk",
    "._permissions.rules": "permissions",
    "._replay.cassette": "cassette",
    "._replay.scrub": "scrub",
    "._system.envfile": "load_env",
    "._system.project": "init trust",
    "._workspace.describe": "Describer describe",
    "._workspace.undo": "Checkpointer",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext peterlite` calls."""
    from ._optional import load_magics

    load_magics(shell)


if not TYPE_CHECKING:  # hidden, or a type checker would accept any name
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if _HOMES[name].startswith(("._features", "._frontends")):
            _import_module("._optional", __name__).require(name)
        value = globals()[name] = getattr(_import_module(_HOMES[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
