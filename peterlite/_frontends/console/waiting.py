"""Messages that have been typed, and not yet taken up by the agent or the console."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._agent.session import Internals

if TYPE_CHECKING:
    from ..._agent.session import Session

STEER = "steer"
FOLLOW_UP = "follow-up"
NEXT = "next"


class Waiting:
    """Messages that have been typed and not yet delivered.

    Steers and follow-ups are also in the inbox of `session`. The rest wait for the next prompt.
    """

    def __init__(self) -> None:
        self.session: Session | None = None  # while it takes messages
        self._messages: list[tuple[str, str]] = []

    def listed(self) -> list[tuple[str, str]]:
        """Return the kind and text of each. The inbox delivers each kind oldest first."""
        if self.session:
            inbox = list(Internals(self.session).conversation.inbox.waiting)
            kinds = [FOLLOW_UP if is_later else STEER for _, is_later in inbox]
            for kind in (STEER, FOLLOW_UP):
                ours = [message for message in self._messages if message[0] == kind]
                for message in ours[: max(len(ours) - kinds.count(kind), 0)]:
                    self._messages.remove(message)
        return self._messages

    def add(self, kind: str, text: str) -> None:
        """Queue a message, and pass a steer or follow-up on to the running session."""
        if self.session and kind != NEXT:
            self.session.steer(text, follow_up=kind == FOLLOW_UP)
        self._messages.append((kind if self.session else NEXT, text))

    def first(self) -> str | None:
        """Remove and return the oldest message, if there is one."""
        return self._messages.pop(0)[1] if self._messages else None

    def take_back(self) -> str | None:
        """Remove and return the newest message, unless it has been delivered."""
        if not self.listed():
            return None
        kind, text = self._messages.pop()
        if kind == NEXT or (
            self.session and Internals(self.session).conversation.inbox.take_back()
        ):
            return text
        return None  # it has just been delivered

    def detach(self) -> None:
        """Take undelivered messages back from the session, and keep them for the prompt."""
        self._messages = [(NEXT, text) for _, text in self.listed()]
        if self.session:
            Internals(self.session).conversation.inbox.clear()
        self.session = None

    def drop_prompts(self) -> list[str]:
        """Remove and return the queued prompts. Commands and `!code` stay."""
        texts = [text for _, text in self._messages]
        self._messages = [(NEXT, text) for text in texts if text.startswith(("/", "!"))]
        return [text for text in texts if not text.startswith(("/", "!"))]
