"""The block for a statement's turns."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from urllib.parse import quote

from ..._agent.harness import Harness
from ..._agent.history import Record
from ..._agent.session import Session
from ..._analysis.names import Names
from ..._system.secrets import redact_known
from .basis import UNKNOWN
from .block import KEPT_SESSION, PACKAGE, TURN, Block, labelled, turned_off
from .layout import Statement, prompt_of
from .retelling import Retold
from .selecting import listed
from .syntax import digest, parse


def given_digest(prompts: Sequence[object], harness: str, system: str, names: Sequence[str]) -> str:
    """Hash the parts of a call that only a run can know. `harness` is its identity."""
    return digest(
        [[redact_known(str(prompt)) for prompt in prompts], harness, redact_known(system), names]
    )


class Draft:
    """Builds the block for a statement's turns.

    `obstacle`, which a caller may also set, says why the block can only show its code.
    """

    def __init__(
        self,
        statement: Statement,
        session: Session,
        records: list[Record],
        encoding: str,
        has_unreadable: bool = False,
    ) -> None:
        self._statement, self._records, self._encoding = statement, records, encoding
        self._session = session
        self._turns = [
            Retold(r, session.workspace, encoding, checks=True, has_unreadable=has_unreadable)
            for r in records
        ]
        applied = [turn for turn, r in zip(self._turns, records, strict=True) if r.applied]
        self._applied = applied
        self._names = Names(parse("\n".join(line for turn in applied for line in turn.lines)))
        self.touched = self._names.bound.union(*(turn.touched for turn in applied))
        self.obstacle = next((t.obstacle[1] for t in self._turns if t.obstacle), self._obstacle())

    @property
    def has_code(self) -> bool:
        """Tell whether any turn left code that runs."""
        return any(parse("\n".join(turn.lines)).body for turn in self._turns)

    def _obstacle(self) -> str | None:
        if self._records[-1].value is not None and not self._turns[-1].has_result:
            return "its value came from the model's words, not from code"
        if shared := set(self._statement.targets) & set(self._names.read):
            return f"its code reads `{min(shared)}`, which this statement assigns first"
        mine = self._session.workspace.get("peter", self._session._conversation.peter)
        if "peter" in self._names.read and not isinstance(mine, Harness):
            return "its code needs the name `peter`, which is one of your variables"
        return None

    def block(self, id: str, fields: dict[str, str], footer: list[str]) -> Block:
        """Return the finished block, with these extra header fields and closing lines."""
        body, last = self._body(), self._records[-1]
        if fields.get("data") not in ("", UNKNOWN) and not self.obstacle:
            copied = [value for turn in self._applied for value in turn.copied]
            body = labelled("Copied", listed(copied), self._encoding) + body
        if self.obstacle:
            why = f"This call replays from the cassette, because {self.obstacle}."
            body = turned_off(body, self._encoding) + labelled("Run", why, self._encoding)
        undone = [str(number) for number, r in enumerate(self._records, 1) if not r.applied]
        is_computed = any(
            not isinstance(prompt_of(link), ast.Constant) for link in self._statement.links
        )
        fields = {
            "kind": "shown" if self.obstacle else "",
            "status": "" if last.status == "idle" else last.status,
            "undone": ",".join(undone),
            "gap": "stopped" if any(turn.gap for turn in self._turns) else "",
            "model": last.reply.model if last.reply else "",
            "objects": ",".join(n for r in self._records for n in r.facts.get("objects", ())),
            "computed": "1" if is_computed else "",
            "call": self._statement.signature,
            "code": digest(parse("\n".join(body)).body),
            "outside": "1" if any(turn.reads_outside for turn in self._turns) else "",
            "unprinted": "1" if any(map(_saw_more_than_text, self._records)) else "",
            "unverified": " ".join(quote(number, safe=",") for number in last.unverified),
            **fields,
        }
        return Block.sealed(id, fields, body if self.obstacle else body + footer)

    def _body(self) -> list[str]:
        body: list[str] = []
        for number, (turn, record) in enumerate(zip(self._turns, self._records, strict=True)):
            lines = list(turn.lines)
            if any(t.has_result for t in self._turns[:number]) and not turn.has_result:
                lines.append("peter.result(None)")  # a value belongs to one turn
            if number:
                body.append(f"{TURN} {number + 1}")
            body += lines if record.applied else turned_off(lines, self._encoding)
            if record.reply and not record.children:  # a fan-out's answer can be of any length
                body += labelled("Answer", record.reply.text, self._encoding)
        if self.obstacle:
            return body
        # In the real call, the assignment came after the code; here it comes before.
        if kept := [name for name in self._statement.targets if name in self._names.bound]:
            back = [f"{' = '.join(kept)} = {KEPT_SESSION}", f"del {KEPT_SESSION}"]
            body = [f"{KEPT_SESSION} = {kept[0]}", *body, *back]
        if "peter" in self._names.read and "peter" not in self._session.workspace:
            body.insert(0, f"from {PACKAGE} import peter")
        return body


def _saw_more_than_text(record: Record) -> bool:
    """Tell whether the model saw a figure or a file, which the block does not print."""
    results = [message for message in record.messages if message.role == "tool"]
    calls = [call for message in record.messages for call in message.tool_calls]
    return any(result.images for result in results) or any(call.name == "read" for call in calls)
