"""Split a POSIX shell command into simple commands, and find the files that its words name.

The guard cannot see into a child process, so a target that cannot be found counts as any file.
"""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from .._core.risk import Effect
from .paths import Action, PathContext, named_effect, resolve

COMPUTED = "\0"  # stands in a word for what only the shell will know
_OPERATOR = re.compile(r"\d*(?:<<<|<<-?|&>>?|>>|>\||>&|<&|<>|>|<)(?!\()|[;&|\n()]")
_VARIABLE = re.compile(r"\$(?:(\w+|[@*#?$!-])|\{(\w+)\})")
_ARITHMETIC = r"\(\([\w\s$+*/%-]*\)\)"
_PLAIN = re.compile(r"""[^\s;&|()<>'"\\$`{]+""")
_QUOTED = re.compile(r"""[^"\\$`]+""")
# One that the shell leaves as it is. The search is short, or many braces would take cubic time.
_BRACE = r"\{(?=[^\s}]{0,200}(?:\s|\Z)|(?:[^\s},.]|\.(?!\.)){0,200}\})"


class SimpleCommand(NamedTuple):
    """One simple command: a program with its arguments and redirections."""

    words: list[str]
    redirections: list[tuple[str, str]]  # operator and target; a here-document's is its text
    variables: list[str]  # those it expands
    is_piped: bool = False  # its input is the output of another command


class Splitter:
    """Splits a script into simple commands. Raises ValueError for bad or unsupported syntax."""

    def __init__(self, text: str, known: dict[str, str], depth: int = 0) -> None:
        if depth > 20:
            raise ValueError("it is nested too deeply")
        self.commands: list[SimpleCommand] = []
        self._text, self._at, self._known, self._depth = text, 0, known, depth
        self._variables: list[str] = []

    def split(self, closing: bool = False) -> list[SimpleCommand]:
        """Return the commands up to the end, or with `closing`, up to the closing bracket."""
        command, opened = SimpleCommand([], [], []), 0
        documents: list[tuple[SimpleCommand, str, bool]] = []
        while True:
            self._skip(r"(?:[^\S\n]|\\\n)*(?:#[^\n]*)?")
            operator = self._skip(_OPERATOR).lstrip("0123456789")
            if "<" in operator or ">" in operator:
                self._skip(r"[ \t]*")
                start, target = self._at, self._word()
                if operator in ("<<", "<<-"):
                    documents.append((command, target, target == self._text[start : self._at]))
                else:
                    command.redirections.append((operator, target))
            elif not operator and self._at < len(self._text):
                command.words.append(self._word())
            else:
                while operator == "\n" and documents:
                    self._document(*documents.pop(0))
                command.variables.extend(self._variables)
                self._variables.clear()
                if command.words or command.redirections or command.variables:
                    self.commands.append(command)
                    command = SimpleCommand([], [], [], is_piped=operator == "|")
                elif operator == "|":  # the second half of ||, or a pipe after a bracket
                    command = command._replace(is_piped=not command.is_piped)
                opened += (operator == "(") - (operator == ")")
                if closing and not operator:
                    raise ValueError("a bracket is not closed")
                if not operator or (closing and opened < 0):
                    return self.commands

    def _skip(self, pattern: str | re.Pattern[str]) -> str:
        found = re.compile(pattern).match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else ""

    def _document(self, command: SimpleCommand, mark: str, expands: bool) -> None:
        end = re.compile(rf"^\t*{re.escape(mark)}$|\Z", re.MULTILINE).search(self._text, self._at)
        assert end
        body, self._at = self._text[self._at : end.start()], end.end()
        if expands:
            inner = Splitter(body.replace('"', '\\"') + '"', self._known, self._depth + 1)
            body = inner._double_quoted()
            self.commands += inner.commands
            self._variables += inner._variables
        command.redirections.append(("<<", body))

    def _word(self) -> str:
        parts, start = [], self._at
        while True:
            if part := self._skip(_PLAIN) or self._skip(_BRACE):
                parts.append(part)
            elif part := self._skip(r"'[^']*'"):
                parts.append(part[1:-1])
            elif part := self._skip(r"(?s)\\.?"):
                parts.append(part[1:].replace("\n", ""))
            elif self._skip('"'):
                parts.append(self._double_quoted())
            elif self._skip(r"\{|\$'(?:[^'\\]|\\.)*'"):  # brace expansion, or escapes
                parts.append(COMPUTED)
            elif part := self._expansion(r"[$<>]\("):
                parts.append(part)
            elif self._at == start:
                raise ValueError("a quote is not closed, or a word is missing")
            else:
                return "".join(parts)

    def _double_quoted(self) -> str:
        parts = []
        while not self._skip('"'):
            part = self._skip(_QUOTED) or self._skip(r'\\[$`"\\\n]')[1:] or self._skip(r"\\")
            if not (part := part or self._expansion(r"\$\(")):
                raise ValueError("a quote is not closed")
            parts.append(part)
        return "".join(parts)

    def _expansion(self, opening: str) -> str:
        if arithmetic := self._skip(rf"\${_ARITHMETIC}"):
            self._variables += re.findall(r"\$(\w+)", arithmetic)
            return COMPUTED
        if self._skip(opening):
            inner = Splitter(self._text, self._known, self._depth + 1)
            inner._at = self._at
            self.commands += inner.split(closing=True)
            self._at = inner._at
        elif part := self._skip(r"`(?:[^`\\]|\\.)*`"):
            text = re.sub(r"\\([`$\\])", r"\1", part[1:-1])
            self.commands += Splitter(text, self._known, self._depth + 1).split()
        elif part := self._skip(_VARIABLE):
            self._variables.append(part.strip("${}"))
            return self._known.get(part.strip("${}"), COMPUTED)
        elif part := self._skip(r"\$\{!?#?\w+"):  # what follows is read as more of the word
            self._variables.append("*" if "!" in part else part.lstrip("${#"))
        else:
            return self._skip(r"\$")
        return COMPUTED


# The path "*" stands for any file. Every rule that denies or asks about the action covers it.
ANY_TARGET: dict[Action, Effect] = {
    "read": Effect(0, "read", "reads files that cannot be known beforehand", path="*"),
    "write": Effect(3, "file_write", "writes files that cannot be known beforehand", path="*"),
    "delete": Effect(
        4,
        "file_delete",
        "deletes files that cannot be known beforehand, and could be anywhere",
        path="*",
        alarm="delete_outside",
    ),
}
_TOO_MANY_READS = Effect(3, "secret", "reads too many files to check", path="*", secret="*")
_WILDCARD = re.compile(r"[*?\[]")
_OTHER_HOME = re.compile(r"~[\w+-][\w.-]*(/|$)")  # ~name, ~+ and ~-
_MOST_MATCHES = 2000
_MOST_LISTED = 200_000  # names, for all the globs of one command
_MOST_NAMED = 50  # matches of one glob that get a finding of their own


class TooManyFilesError(Exception):
    """A glob matches, or has to search, more files than are checked."""


class Targets:
    """Expands the words of one command, within one budget."""

    def __init__(self) -> None:
        self._listed = 0

    def effects(self, action: Action, word: str, path_context: PathContext) -> list[Effect]:
        """Return the effects of doing `action` to the files that `word` names."""
        if COMPUTED in word or _OTHER_HOME.match(word):
            return [ANY_TARGET[action]]
        fixed = _WILDCARD.split(word)[0]
        if fixed == word:
            return [named_effect(action, word, path_context)]
        folder, start = os.path.split(fixed)
        if action == "delete" and word[len(fixed) :] in ("*", "**/*") and start in ("", "."):
            return [
                named_effect(action, os.path.join(folder or ".", ""), path_context)
            ]  # all in it
        written = named_effect(action, word, path_context)
        if action == "read" and "**" in word:
            return [written, named_effect(action, os.path.join(folder, "**"), path_context)]
        try:
            paths = self._matches(resolve(folder or ".", path_context), start + word[len(fixed) :])
        except TooManyFilesError:
            return [written, _TOO_MANY_READS if action == "read" else ANY_TARGET[action]]
        found = [named_effect(action, path, path_context) for path in paths]
        for index, effect in enumerate(found[_MOST_NAMED:], _MOST_NAMED):
            if (effect.level, effect.alarm) == (written.level, written.alarm):
                found[index] = effect._replace(text=written.text)
        return [*found, written]

    def _matches(self, folder: str, pattern: str) -> list[str]:
        """Return a glob's matches in any letter case. After `**`, hidden names match too."""
        found, parts = [folder], pattern.split("/")
        for part in parts:
            if part == "**":
                for parent in found:  # which grows as it is read
                    entries = self._entries(parent)
                    found += [one.path for one in entries if one.is_dir(follow_symlinks=False)]
            elif _WILDCARD.search(part) or "**" in parts:
                sees_hidden = part.startswith(".") or "**" in parts
                found = [
                    entry.path
                    for parent in found
                    for entry in self._entries(parent)
                    if _fits(entry.name, part) and (sees_hidden or entry.name[0] != ".")
                ]
            else:
                found = [os.path.join(parent, part) for parent in found]
        if len(found) > _MOST_MATCHES:
            raise TooManyFilesError
        return sorted(found)

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        if self._listed > _MOST_LISTED:
            raise TooManyFilesError
        try:
            entries = list(os.scandir(folder))
        except OSError:
            return []
        self._listed += len(entries)
        return entries


def _fits(name: str, pattern: str) -> bool:
    """Match a name to a glob. Brackets match any character: fnmatch and shells differ on them."""
    pattern = re.sub(r"\[[!^]?\]?(\[:\w+:\]|[^][])*\]", "?", pattern)
    return fnmatchcase(name.lower(), pattern.lower())
