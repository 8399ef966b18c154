"""What a shell command would do: every part of a chain, pipe or substitution."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from fnmatch import fnmatch
from itertools import dropwhile, pairwise, takewhile

from .._core.risk import Effect, Risk, summed
from .commands import UNKNOWN_PROGRAM, Arguments, Shell
from .paths import file_effect, inside, resolve, secret_sent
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
# How Perl, Ruby, Node, R and awk delete files, themselves or through a shell.
_DELETING_CODE = re.compile(
    r"\b(unlink(Sync)?|rmdir(Sync)?|rmSync|rmtree|remove_tree|file\.remove|(file|dir)_delete)\b"
    r"|\b(File|Dir)\.delete|\bFileUtils\.(rm|remove)|\b(fs|promises)\.rm\b|[\"'`]rm[\s\"']"
)


class ShellReader(Shell):
    """Reads one command. It has a method for each `special=` in commands.txt."""

    def read(self, command: str | Sequence[str]) -> Risk:
        """Return the risk of a command line, or of a program with its arguments."""
        words = [command] if isinstance(command, str) else [str(word) for word in command]
        try:
            if isinstance(command, str):
                self.script(command)
            else:
                self.run(Command(words, [], []))
        except (ValueError, RecursionError) as error:
            self.command = " ".join(words)
            self.unreadable(error if isinstance(error, ValueError) else "it is nested too deeply")
        if isinstance(command, str) and sys.platform == "win32":  # it goes to cmd.exe
            self.skim([command])
        self.find_secrets(self._script_input)
        # A pipe or a file can carry a secret from any part to any other.
        if outlet := next((one for one in self.effects if one.category == "network"), None):
            for secret in dict.fromkeys([one.secret for one in self.effects if one.secret]):
                sent = secret_sent(secret)
                self.effects.append(sent._replace(command=outlet.command, native=outlet.native))
        return summed(self.effects)

    def _cd(self, given: Arguments) -> None:
        self.enter(given.operands[0] if given.operands else "~")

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
        paths = given.operands if given.has("-e", "-f") else given.operands[1:]
        self.touch("read", paths)
        if given.has("-r", "-R", "--recursive") or (
            self.command.startswith("rg") and not self.is_piped
        ):
            self.touch("read", [os.path.join(path, "**") for path in paths or ["."]])

    def _jq(self, given: Arguments) -> None:
        if any(re.search(r"\$ENV|\benv\b", word) for word in given.words):
            self.read_variable("*")

    def _awk(self, given: Arguments) -> None:
        program = "".join(given.operands[:1])
        acts = r"system|getline|ENVIRON|@|\0|print.*[>|]"
        if given.options.keys() - {"-F", "-v"} or re.search(acts, program, re.DOTALL):
            self.starts(UNKNOWN_PROGRAM)
            self._interpreter(given)
        self.touch("read", given.operands[1:])

    def _sed(self, given: Arguments) -> None:
        script = "".join(given.operands[:1])
        plain = given.options.keys() <= {"-n", "-E", "-r", "-i"} and not given.may_hide_option
        if not (plain and len(script) < 500 and _PLAIN_SED.fullmatch(script)):
            self.starts(UNKNOWN_PROGRAM)
        self.touch("write" if given.has("-i", "--in-place") else "read", given.operands[1:])

    def _find(self, given: Arguments) -> None:
        words = list(dropwhile(lambda word: word in ("-H", "-L", "-P", "-E", "-x"), given.words))
        count = next((n for n, word in enumerate(words) if word[:1] in "-(!"), len(words))
        roots, shown = words[:count] or ["."], self.command
        self.touch("read", roots)
        if given.may_hide_option:
            self.starts(UNKNOWN_PROGRAM)
        if {"-L", "-follow", "-files0-from"} & {*given.words}:  # it can end up anywhere
            roots = [COMPUTED]
        for index, word in enumerate(words):
            if word == "-delete":
                self.touch("delete", _found_by(roots, words[:index]))
            elif word.startswith(("-fprint", "-fls")):
                self.touch("write", words[index + 1 : index + 2])
            elif word in ("-exec", "-execdir", "-ok", "-okdir"):
                self.spend(len(words))
                inner = list(takewhile(lambda one: one not in (";", "+"), words[index + 1 :]))
                self.is_lost |= word.endswith("dir")
                for found in _found_by(roots, words[:index]):
                    self.program(
                        [found if one == "{}" else one.replace("{}", COMPUTED) for one in inner]
                    )
                self.command = shown

    def _git_clean(self, given: Arguments) -> None:
        if not given.has("-n", "--dry-run", "--cached"):
            # To git, a * crosses folders.
            paths = [re.sub(r"(^|/)(?=[^/]*\*[^/]*$)", r"\1**/", one) for one in given.operands]
            self.touch("delete", paths or ["."])

    def _rsync(self, given: Arguments) -> None:
        self.mentions(given.words)
        if any(option.startswith("--del") for option in given.options):
            self.touch("delete", given.operands[1:])
        if given.has("--remove-source-files"):
            self.touch("delete", given.operands[:-1])

    def _archiver(self, given: Arguments) -> None:
        self.mentions(given.words)
        if given.has("--remove-files", "--move") or (
            self.command.startswith("zip") and given.has("-m")
        ):
            self.touch("delete", [COMPUTED])

    def _windows_delete(self, given: Arguments) -> None:
        """Note a delete of any file: backslashes and %NAME% make the parsed paths unreliable."""
        self.touch("delete", [COMPUTED])

    def _launcher(self, given: Arguments) -> None:
        """Look for deletes in the arguments of a program that has its own command syntax."""
        self.mentions(given.words)
        self.skim([*given.words, *self.input])

    def _powershell(self, given: Arguments) -> None:
        if any(re.fullmatch(r"(?i)[-/]e(c|n\w*)?", word) for word in given.words):
            self.unreadable("it is encoded")
        self._launcher(given)

    def _interpreter(self, given: Arguments) -> None:
        self.mentions(given.words)
        if any(map(_DELETING_CODE.search, [*given.words, *self.input])):
            self.touch("delete", [COMPUTED])

    def _copy(self, given: Arguments) -> list[str]:
        """Note the files that a copy writes, and return its sources."""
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
            is_ours = effect.level == 3 and inside(effect.path, project)
            if is_ours and file_effect("write", effect.path, self.scene).level == 2:  # none is lost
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
            names = (os.path.basename(word) for word in given.operands if "://" in word)
            self.touch("write", [name.partition("?")[0] for name in names] or [COMPUTED])

    def _shell(self, given: Arguments) -> None:
        if given.has("-c"):
            scripts = given.operands[:1]
        elif given.operands:
            scripts = []
        else:
            scripts = self.input
        is_computed = any(word.startswith(COMPUTED) for word in given.operands[:1])
        if not scripts and (is_computed or (self.is_piped and not given.operands)):
            self.unreadable("a shell is given commands that are computed")
        elif not scripts or any(not re.fullmatch("-[ceux]+", option) for option in given.options):
            self.starts(UNKNOWN_PROGRAM)
        self._eval(Arguments(scripts, {}, scripts))
        if not scripts and given.operands:
            self.script_file(given.operands[0], "sh")

    def _source(self, given: Arguments) -> None:
        self.mentions(given.words)
        self.script_file("".join(given.operands[:1]), "sh")

    def _eval(self, given: Arguments) -> None:
        text, shown = " ".join(given.words), self.command
        if COMPUTED in text:
            self.note(Effect(3, "dynamic", "runs a computed command", native=True))
        self.script(text.replace(COMPUTED, "$_"))
        self.command = shown

    def _python(self, given: Arguments) -> None:
        words = given.words
        self.mentions(words)
        if "-m" in words[:-1] and words[words.index("-m") + 1] in ("pip", "peterlite"):
            self.program(words[words.index("-m") + 1 :])
        sources = self.input
        if "-c" in words:
            position = words.index("-c") + 1
            sources = words[position : position + 1]
        for code in sources:
            self.python(code)
        if "-c" not in words and "-m" not in words and given.operands:
            self.script_file(given.operands[0], "python")


def _found_by(roots: list[str], tests: list[str]) -> list[str]:
    """Return globs for all that find may act on after these tests. Only -name narrows them."""
    name = "*"
    if {"-o", "-or", "!", "-not", ","}.isdisjoint(tests):
        pairs = pairwise(tests)
        name = next((value for test, value in pairs if test in ("-name", "-iname")), name)
    globs = [f"{root}/**/{name}" for root in roots]
    named = (root for root in roots if os.path.basename(root) not in ("", "."))
    return globs + [root for root in named if fnmatch(os.path.basename(root), name[:255])]
