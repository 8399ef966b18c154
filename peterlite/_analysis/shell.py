"""What a shell command would do: every part of a chain, pipe or substitution."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from .._core.risk import Effect, Risk, effects_of, summed
from .commands import ANY, Shell, has, may_be_option
from .paths import Scene, inside, resolve
from .tables import Entry
from .words import COMPUTED, Command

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
        why = problem if isinstance(problem, ValueError) else "it is nested too deeply"
        shell.note(Effect(3, "dynamic", f"runs a command that cannot be read: {why}", native=True))
    # A pipe or a file can carry a secret from any part to any other.
    if outlet := next((one for one in shell.effects if one.category == "network"), None):
        for secret in {one.secret: None for one in shell.effects if one.secret}:
            text = f"sends {'secrets' if secret == '*' else 'the secret ' + secret} out"
            sent = outlet._replace(level=4, category="critical", text=text, secret=secret)
            shell.effects.append(sent._replace(alarm="send_secret"))
    return summed(shell.effects)


class _Programs(Shell):
    """What `special=` names. Each gets the arguments, and the same split in two."""

    def _cd(self, _: list[str], __: object, operands: list[str], *___: object) -> None:
        target = operands[0] if operands else "~"
        if COMPUTED in target or target == "-":
            self.starts(ANY)
        else:
            places = [resolve(target, self.scene._replace(cwd=one)) for one in self.folders]
            self.folders = list(dict.fromkeys([*places, *self.folders]))
        if len(self.folders) > 16:
            raise ValueError("it changes folder too often")

    def _variables(self, _: list[str], __: object, operands: list[str], *___: object) -> None:
        for word in operands:
            self.set_variable(word.partition("=")[0])
        if not operands:
            self.read_variable("*")

    def _printenv(self, words: list[str], _: object, operands: list[str], *__: object) -> None:
        if operands or not words or self.command.startswith("printenv"):
            for name in operands or ["*"]:
                self.read_variable("*" if COMPUTED in name else name)

    def _date(
        self, _: list[str], options: dict[str, str], operands: list[str], *__: object
    ) -> None:
        if "-d" not in options and any(word[:1].isdigit() for word in operands):
            self.starts(ANY)

    def _grep(
        self, _: list[str], options: dict[str, str], operands: list[str], *__: object
    ) -> None:
        self.touch("read", operands[not (has(options, "-e") or has(options, "-f")) :])

    def _jq(self, words: list[str], *_: object) -> None:
        if any(re.search(r"\$ENV|\benv\b", word) for word in words):
            self.read_variable("*")

    def _awk(
        self, words: list[str], options: dict[str, str], operands: list[str], *_: object
    ) -> None:
        program = "".join(operands[:1])
        acts = r"system|getline|ENVIRON|@|\0|print.*[>|]"
        if options.keys() - {"-F", "-v"} or re.search(acts, program, re.DOTALL):
            self.starts(ANY)
        self.touch("read", operands[1:])

    def _sed(
        self, words: list[str], options: dict[str, str], operands: list[str], *_: object
    ) -> None:
        in_place = has(options, "-i") or has(options, "--in-place")
        script = "".join(operands[:1])
        plain = options.keys() <= {"-n", "-E", "-r", "-i"} and not may_be_option(words)
        if not (plain and len(script) < 500 and _PLAIN_SED.fullmatch(script)):
            self.starts(ANY)
        self.touch("write" if in_place else "read", operands[1:])

    def _find(self, words: list[str], *_: object) -> None:
        count = next((n for n, word in enumerate(words) if word[:1] in "-(!"), len(words))
        roots, shown = words[:count] or ["."], self.command
        self.touch("read", roots)
        if may_be_option(words):
            self.starts(ANY)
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

    def _copy(
        self, words: list[str], options: dict[str, str], operands: list[str], moves: bool
    ) -> None:
        if has(options, "-t") or has(options, "--target-directory") or may_be_option(words):
            self.starts(ANY)
            operands = [*operands, options.get("--target-directory") or "".join(operands[:1])]
        *sources, target = operands or [""]
        if os.path.isdir(resolve(target, self.scene._replace(cwd=self.folders[0]))):
            self.touch("write", [f"{target}/{os.path.basename(one)}" for one in sources])
        else:
            self.touch("write", [target])
        start = len(self.effects)
        self.touch("delete", sources if moves else ())
        for index, effect in enumerate(self.effects[start:], start):
            ordinary = (
                effect.text == f"deletes {os.path.relpath(effect.path or '.', self.scene.project)}"
            )
            if ordinary and inside(effect.path, self.scene.project):  # nothing is lost
                text = effect.text.replace("deletes", "moves", 1)
                self.effects[index] = effect._replace(level=2, category="file_write", text=text)

    def _dd(self, words: list[str], *_: object) -> None:
        self.touch("read", [word[3:] for word in words if word.startswith("if=")])
        self.touch("write", [word[3:] for word in words if word.startswith("of=")])

    def _curl(self, words: list[str], options: dict[str, str], *_: object) -> None:
        self.mentions(words)
        plain = (
            r"-[sSLfIiqvoO]+|--(silent|location|fail|head|quiet|output(-document)?|max-time)|-[Hm]"
        )
        if not all(re.fullmatch(plain, option) for option in options):  # it may upload, or worse
            self.starts(Entry(3, "network", {}))
        if self.command.startswith("wget") != has(options, "-O"):
            self.touch("write", [COMPUTED])

    def _shell(
        self, _: list[str], options: dict[str, str], operands: list[str], *__: object
    ) -> None:
        scripts = operands[:1] if has(options, "-c") else [] if operands else self.input
        if not scripts or any(not re.fullmatch("-[ceux]+", option) for option in options):
            self.starts(ANY)
        self._eval(scripts)

    def _eval(self, words: list[str], *_: object) -> None:
        text, shown = " ".join(words), self.command
        if COMPUTED in text:
            self.note(Effect(3, "dynamic", "runs a computed command", native=True))
        self.script(text.replace(COMPUTED, "$_"))
        self.command = shown

    def _python(self, words: list[str], options: dict[str, str], *_: object) -> None:
        from .python import classify

        self.mentions(words)
        if "-m" in words[:-1] and words[words.index("-m") + 1] in ("pip", "peterlite"):
            self.program(words[words.index("-m") + 1 :])
        for code in words[words.index("-c") + 1 :][:1] if "-c" in words else self.input:
            for effect in effects_of(classify(code.replace(COMPUTED, "_"), {}, self.scene)):
                if effect.level > 1 and effect.category not in ("object_write", "unlisted"):
                    self.note(effect._replace(native=True))
