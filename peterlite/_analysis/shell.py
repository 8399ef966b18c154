"""What a shell command would do: every part of a chain, pipe or substitution."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from .._core.risk import Effect, Risk, effects_of, summed
from .commands import UNKNOWN_PROGRAM, Arguments, Shell
from .paths import Scene, inside, resolve, secret_sent
from .tables import Entry
from .words import COMPUTED, Command

_PLAIN_CURL = re.compile(
    r"-[sSLfIiqvoO]+|--(silent|location|fail|head|quiet|output(-document)?|max-time)|-[Hm]"
)
# Scripts that only print, delete lines or substitute. Others can write files and run commands.
_PLAIN_SED = re.compile(
    r"(\s*((\d+|\$|/[^/\\]*/)(,(\d+|\$|/[^/\\]*/))?)?"
    r"([pdq]|s/([^/\\]|\\.)*/([^/\\]|\\.)*/[gIp\d]*)\s*(;|$))+"
)


def classify_shell(command: str | Sequence[str], scene: Scene) -> Risk:
    """A string is read as a POSIX shell would read it; a sequence is a program's arguments."""
    shell = _Programs(scene)
    words = [command] if isinstance(command, str) else [str(word) for word in command]
    try:
        if sum(map(len, words)) > 200_000:
            raise ValueError("it is too long")
        shell.script(command) if isinstance(command, str) else shell.run(Command(words, [], []))
    except (ValueError, RecursionError) as problem:
        shell.command = " ".join(words)
        shell.unreadable(problem if isinstance(problem, ValueError) else "it is nested too deeply")
    # A pipe or a file can carry a secret from any part to any other.
    if outlet := next((one for one in shell.effects if one.category == "network"), None):
        for secret in {one.secret: None for one in shell.effects if one.secret}:
            sent = secret_sent(secret)
            shell.effects.append(sent._replace(command=outlet.command, native=outlet.native))
    return summed(shell.effects)


class _Programs(Shell):
    """Has a method for each `special=` in commands.txt."""

    def _cd(self, given: Arguments) -> None:
        target = given.operands[0] if given.operands else "~"
        if COMPUTED in target or target == "-":
            self.starts(UNKNOWN_PROGRAM)
        else:
            places = [resolve(target, self.scene._replace(cwd=one)) for one in self.folders]
            self.folders = list(dict.fromkeys([*places, *self.folders]))
        if len(self.folders) > 16:
            raise ValueError("it changes folder too often")

    def _variables(self, given: Arguments) -> None:
        for word in given.operands:
            self.set_variable(word.partition("=")[0])
        if not given.operands:
            self.read_variable("*")

    def _printenv(self, given: Arguments) -> None:
        if given.operands or not given.words or self.command.startswith("printenv"):  # not set -e
            for name in given.operands or ["*"]:
                self.read_variable("*" if COMPUTED in name else name)

    def _date(self, given: Arguments) -> None:
        if "-d" not in given.options and any(word[:1].isdigit() for word in given.operands):
            self.starts(UNKNOWN_PROGRAM)  # it sets the clock

    def _grep(self, given: Arguments) -> None:
        self.touch("read", given.operands if given.has("-e", "-f") else given.operands[1:])

    def _jq(self, given: Arguments) -> None:
        if any(re.search(r"\$ENV|\benv\b", word) for word in given.words):
            self.read_variable("*")

    def _awk(self, given: Arguments) -> None:
        program = "".join(given.operands[:1])
        acts = r"system|getline|ENVIRON|@|\0|print.*[>|]"
        if given.options.keys() - {"-F", "-v"} or re.search(acts, program, re.DOTALL):
            self.starts(UNKNOWN_PROGRAM)
        self.touch("read", given.operands[1:])

    def _sed(self, given: Arguments) -> None:
        script = "".join(given.operands[:1])
        plain = given.options.keys() <= {"-n", "-E", "-r", "-i"} and not given.may_hide_option
        if not (plain and len(script) < 500 and _PLAIN_SED.fullmatch(script)):
            self.starts(UNKNOWN_PROGRAM)
        self.touch("write" if given.has("-i", "--in-place") else "read", given.operands[1:])

    def _find(self, given: Arguments) -> None:
        words = given.words
        count = next((n for n, word in enumerate(words) if word[:1] in "-(!"), len(words))
        roots, shown = words[:count] or ["."], self.command
        self.touch("read", roots)
        if given.may_hide_option:
            self.starts(UNKNOWN_PROGRAM)
        for index, word in enumerate(words):
            if word == "-delete":
                filtered = {"-name", "-iname", "-path", "-regex", "-mtime", "-empty"} & {*words}
                self.touch("delete", [f"{root}/*.*" if filtered else root for root in roots])
            elif word.startswith(("-fprint", "-fls")):
                self.touch("write", words[index + 1 : index + 2])
            elif word in ("-exec", "-execdir", "-ok", "-okdir"):
                inner = words[index + 1 :]
                end = next((n for n, one in enumerate(inner) if one in (";", "+")), len(inner))
                for root in roots[:8]:
                    self.program([one.replace("{}", f"{root}/{COMPUTED}") for one in inner[:end]])
                self.command = shown

    def _copy(self, given: Arguments) -> list[str]:
        """Returns the sources."""
        operands = given.operands
        if given.has("-t", "--target-directory") or given.may_hide_option:
            self.starts(UNKNOWN_PROGRAM)
            operands = [*operands, given.options.get("--target-directory") or "".join(operands[:1])]
        *sources, target = operands or [""]
        if os.path.isdir(resolve(target, self.scene._replace(cwd=self.folders[0]))):
            self.touch("write", [f"{target}/{os.path.basename(one)}" for one in sources])
        else:
            self.touch("write", [target])
        return sources

    def _move(self, given: Arguments) -> None:
        sources, project = self._copy(given), self.scene.project
        start = len(self.effects)
        self.touch("delete", sources)
        for index, effect in enumerate(self.effects[start:], start):
            ordinary = effect.text == f"deletes {os.path.relpath(effect.path or '.', project)}"
            if ordinary and inside(effect.path, project):  # nothing is lost
                text = effect.text.replace("deletes", "moves", 1)
                self.effects[index] = effect._replace(level=2, category="file_write", text=text)

    def _dd(self, given: Arguments) -> None:
        self.touch("read", [word[3:] for word in given.words if word.startswith("if=")])
        self.touch("write", [word[3:] for word in given.words if word.startswith("of=")])

    def _curl(self, given: Arguments) -> None:
        self.mentions(given.words)
        if not all(map(_PLAIN_CURL.fullmatch, given.options)):  # it may upload, or worse
            self.starts(Entry(3, "network", {}))
        # curl with -O, and wget without, name the file after the address.
        if self.command.startswith("wget") != given.has("-O"):
            self.touch("write", [COMPUTED])

    def _shell(self, given: Arguments) -> None:
        scripts = given.operands[:1] if given.has("-c") else [] if given.operands else self.input
        if not scripts or any(not re.fullmatch("-[ceux]+", option) for option in given.options):
            self.starts(UNKNOWN_PROGRAM)
        self._eval(Arguments(scripts, {}, scripts))

    def _eval(self, given: Arguments) -> None:
        text, shown = " ".join(given.words), self.command
        if COMPUTED in text:
            self.note(Effect(3, "dynamic", "runs a computed command", native=True))
        self.script(text.replace(COMPUTED, "$_"))
        self.command = shown

    def _python(self, given: Arguments) -> None:
        from .python import classify

        words = given.words
        self.mentions(words)
        if "-m" in words[:-1] and words[words.index("-m") + 1] in ("pip", "peterlite"):
            self.program(words[words.index("-m") + 1 :])
        for code in words[words.index("-c") + 1 :][:1] if "-c" in words else self.input:
            for effect in effects_of(classify(code.replace(COMPUTED, "_"), {}, self.scene)):
                if effect.level > 1 and effect.category not in ("object_write", "unlisted"):
                    self.note(effect._replace(native=True))
