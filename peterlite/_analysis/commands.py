"""What one simple shell command does, by commands.txt."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._core.risk import Effect, Risk, effects_of
from .paths import (
    Action,
    PathContext,
    named_effect,
    resolve,
    secret_read,
    variable_effect,
)
from .tables import Entry, find
from .targets import ANY_TARGET, Targets
from .words import COMPUTED, Command, Splitter

UNKNOWN_PROGRAM = Entry(3, "process", {})
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
_HARMLESS_VARIABLES = re.compile(r"LC_\w+|LANG|TZ|NO_COLOR|COLUMNS|[a-z_0-9]+")
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/sbin", "/usr/sbin")
_LOOPS = frozenset(("for", "while", "until", "select"))
_LONGEST = 200_000  # characters of one script
# For text that is not parsed: the deleting commands of POSIX, cmd.exe and PowerShell.
_DELETING_COMMAND = re.compile(
    r"(?i)(?<![\w.$-])(rm|rmdir|unlink|shred|mv|del|erase|rd|ri|move|mi|rimraf|format [a-z]:"
    r"|(remove|move)-item|clear-content|-delete|/mir|/purge|/move?)(\.exe)?(?![\w.=-])"
    r"|(::|\.)delete\w*\("
)
_SAYS = {"network": "uses the network: ", "install": "installs packages: "}


class Arguments(NamedTuple):
    """The words after a program's name, as written and split into options and operands."""

    words: list[str]
    options: dict[str, str]  # each with its value, if it is known to take one
    operands: list[str]

    def has(self, *wanted: str) -> bool:
        """Tell whether any of these options is given, even abbreviated or combined with others."""
        for option in wanted:
            for given in self.options:
                if option.startswith("--"):
                    if len(given) > 2 and option.startswith(given):
                        return True
                elif not given.startswith("--") and option[1] in given:
                    return True
        return False

    @property
    def may_hide_option(self) -> bool:
        """Whether a computed word could turn out to be an option."""
        return any(re.match(r"(-.*)?\0", word) for word in self.words)


class Shell:
    """Collects the effects of a script. `ShellReader` adds the programs that need special code."""

    def __init__(
        self, scene: PathContext, input: str, classify_python: Callable[..., Risk]
    ) -> None:
        self._classify_python = classify_python
        self.scene = scene
        self.folders = [scene.cwd]  # a cd may fail, or end with its subshell
        self.is_lost = False  # it may be in a folder that cannot be known
        self.effects: list[Effect] = []
        self.command = ""  # the one being read
        self.input: list[str] = []  # its here-documents, or else the input of the whole script
        self.is_piped = False
        self._script_input = [input] if input else []
        self._targets = Targets()
        self._fuel = 50_000

    def note(self, effect: Effect) -> None:
        """Record an effect of the current command."""
        self.effects.append(effect._replace(command=effect.command or self.command))

    def script(self, text: str) -> None:
        """Read each command of a script."""
        if len(text) > _LONGEST:
            raise ValueError("it is too long")
        commands = Splitter(text.replace(COMPUTED, ""), {"HOME": self.scene.home}).split()
        first_loop = next((n for n, one in enumerate(commands) if _LOOPS & {*one.words[:2]}), None)
        for index, command in enumerate(commands):
            if index == first_loop:  # each round may start in another folder
                self.is_lost |= any({"cd", "pushd"} & {*one.words[:2]} for one in commands[index:])
            self.run(command)

    def run(self, command: Command) -> None:
        """Read one simple command, with its variables and redirections."""
        documents = [text for operator, text in command.redirections if "<<" in operator]
        self.input, self.is_piped = documents or self._script_input, command.is_piped
        self.program(command.words)
        for name in command.variables:
            self.read_variable(name)
        self.find_secrets([*command.words, *documents])
        for operator, target in command.redirections:
            if target.startswith(("/dev/tcp/", "/dev/udp/")):
                self.note(Effect(3, "network", f"uses the network: {target}"))
            elif "<<" not in operator and not ("&" in operator and re.fullmatch(r"\d+|-", target)):
                self.touch("write" if ">" in operator else "read", [target])
                if operator == "<" and command.words in (["sh"], ["bash"], ["python"], ["python3"]):
                    self.script_file(target, command.words[0])

    def find_secrets(self, texts: list[str]) -> None:
        """Note each known secret that appears in these texts."""
        for text in texts:
            if secret := self.scene.secret_in(text):
                self.note(Effect(3, "secret", f"is given the secret {secret}", secret=secret))

    def script_file(self, word: str, language: str = "") -> None:
        """Note what a shell or Python script does to files, as effects of the present command."""
        shown, is_piped, start = self.command, self.is_piped, len(self.effects)
        written = {effect.path for effect in self.effects if effect.category == "file_write"}
        for folder in self.folders:
            read = named_effect("read", word, self.scene._replace(cwd=folder))
            if read.path in written:
                self.unreadable("it runs a script that it has just written")
            elif not read.secret and (text := _start_of(read.path)):
                first_line = text.partition("\n")[0]
                kind = language or (first_line if first_line.startswith("#!") else word)
                self.spend(100 + len(text) // 20)
                if re.search(r"python|\.py$", kind):
                    self.python(text)
                elif re.search(r"\b(ba|da|k|z)?sh\b", kind):
                    self.script(text)
        self.effects[start:] = [
            effect._replace(command=shown)
            for effect in self.effects[start:]
            if effect.path and effect.level > 1 and not effect.secret
        ]
        self.command, self.is_piped = shown, is_piped

    def python(self, code: str) -> None:
        """Note what Python code does in a process of its own, where no guard sees real paths."""
        if len(code) > _LONGEST:
            raise ValueError("it is too long")
        scene = self.scene._replace(cwd=self.folders[0])
        is_vague = COMPUTED in code or "argv" in code or self.is_lost
        for effect in effects_of(self._classify_python(code.replace(COMPUTED, "_"), {}, scene)):
            if effect.level > 1 and effect.category not in ("object_write", "unlisted"):
                self.note(effect._replace(native=True))
            if effect.category == "file_delete" and (effect.is_computed or is_vague):
                self.touch("delete", [COMPUTED])
            elif effect.category == "file_write" and effect.is_computed:
                self.touch("write", [COMPUTED])

    def spend(self, amount: int) -> None:
        """Charge work to the budget, and raise ValueError when it is used up."""
        self._fuel -= amount
        if self._fuel < 0:
            raise ValueError("it is too long")

    def program(self, words: list[str]) -> None:
        """Note the effects of running a program with its arguments."""
        self.spend(len(words))  # each wrapper reads all that follows it again
        self.command = " ".join(words).replace(COMPUTED, "$?") or ":"
        while words and (assigned := _ASSIGNMENT.match(words[0])):
            words = words[1:]
            self.command = " ".join(words).replace(COMPUTED, "$?") or self.command
            self.set_variable(assigned[1])
        if not words:
            return
        folder, written = os.path.split(words[0].replace("\\", "/"))
        # On Windows and macOS, RM is rm.
        name = re.sub(r"^(python|pip)[\d.]*$", r"\1", written.lower().removesuffix(".exe"))
        rest, outer = words[1:], (self.folders, self.is_lost)
        entry = find(name, "commands") if re.fullmatch(r"[^*]+", name) else None
        if name == "git":
            rest = self.git_options(rest)
        if not entry and (verb := next((w for w in rest if not w.startswith("-")), None)):
            entry = find(f"{name}.{verb}", "commands")
            if rest[0] != verb and entry and not entry.level:
                entry = None
            rest = rest[rest.index(verb) + 1 :] if entry else rest
        entry = entry or UNKNOWN_PROGRAM
        given = _arguments(rest, entry.traits)
        if (
            folder not in _SYSTEM_FOLDERS
            or written != written.lower()
            or given.has(*filter(None, entry.traits.get("unless", "").split(",")))
            or len(given.operands) > int(entry.traits.get("most", len(given.operands)))
            or (entry.traits.keys() & {"unless", "output", "most"} and given.may_hide_option)
        ):
            self.starts(UNKNOWN_PROGRAM)
        if COMPUTED in name or re.search(r"\w[*?]|[*?]\w", name):
            self.unreadable("the program's name is computed")
        if "wraps" not in entry.traits or entry.level or not given.operands:
            self.starts(entry)
        self.follow(name, entry.traits, given)
        if folder not in _SYSTEM_FOLDERS:
            self.script_file(words[0])
        if name == "git":  # its -C holds for this command only
            self.folders, self.is_lost = outer

    def follow(self, name: str, traits: dict[str, str], given: Arguments) -> None:
        """Apply the traits that commands.txt gives a program to its arguments."""
        words, options, operands = given
        action: Action
        for action in ("read", "write", "delete"):
            if action in traits:
                start, end = (int(n) if n else None for n in traits[action].split(":"))
                self.touch(action, operands[start:end])
        outputs = traits.get("output", "").split(",")
        self.touch("write", [value for option, value in options.items() if option in outputs])
        if "wraps" in traits:
            inner = operands[int(traits["wraps"]) :]
            if name == "xargs":
                mark = options.get("-I") or options.get("-J") or "{}"
                inner = [word.replace(mark, COMPUTED) for word in inner or ["echo"]] + [COMPUTED]
            elif name == "env" and all(map(_ASSIGNMENT.match, inner)):
                self.read_variable("*")
            if "-u" in options and name == "env":
                self.set_variable(options["-u"])
            self.is_lost |= given.has("--chdir", "--directory") or bool({"-C", "-D"} & {*options})
            if inner:
                # It may be a whole command, or the value of an option that is not listed.
                if (options or " " in inner[0]) and not find(inner[0], "commands"):
                    self.skim(inner[:1] if " " in inner[0] else inner[1:3])
                self.program(inner)
        elif "special" in traits:
            getattr(self, "_" + traits["special"])(given)
        elif not traits and name not in ("echo", "for", "case", "test", "["):
            self.mentions(words)

    def starts(self, entry: Entry) -> None:
        """Note that the current command starts a program with this entry's level."""
        text = f"{_SAYS.get(entry.category, 'runs ')}{self.command[:200]}"
        self.note(Effect(entry.level, entry.category, text, native=entry.level > 0))

    def enter(self, folder: str) -> None:
        """Change to a folder. The earlier ones stay possible, since that may fail."""
        if re.search(r"[\0*?\[]|^~[^/]|^[-+]\d*$", folder):
            self.starts(UNKNOWN_PROGRAM)
            self.is_lost = True
            return
        places = [resolve(folder, self.scene._replace(cwd=one)) for one in self.folders]
        folders = list(dict.fromkeys([*places, *self.folders]))
        self.is_lost |= len(folders) > 16
        self.folders = folders[:16]

    def touch(self, action: Action, words: Sequence[str]) -> None:
        """Note an action on the files that each word may name."""
        for word in dict.fromkeys(words):
            if word in ("-", ""):
                continue
            if re.search(r"(?s)[*?\[].{255}", word):  # fnmatch takes quadratic time
                self.unreadable("a glob is too long")
                continue
            found = []
            if self.is_lost and not os.path.isabs(word) and not word.startswith("~"):
                found.append(ANY_TARGET[action])
            for folder in self.folders:
                found += self._targets.effects(action, word, self.scene._replace(cwd=folder))
            self.spend(len(found))
            for effect in found:
                self.note(effect._replace(native=action != "read"))

    def skim(self, texts: Sequence[str]) -> None:
        """Look for a delete in commands that are not parsed. Its target cannot be known."""
        if any(map(_DELETING_COMMAND.search, texts)):
            self.touch("delete", [COMPUTED])

    def unreadable(self, why: object) -> None:
        """Note a command that could do anything. Every rule that denies or asks covers it."""
        text = f"runs a command that cannot be read, and could do anything: {why}"
        self.note(Effect(4, "dynamic", text, path="*", alarm="delete_outside", native=True))

    def mentions(self, words: list[str]) -> None:
        """Note the secret files among the arguments, since an unknown program may read them."""
        for word in dict.fromkeys(words):
            path = re.split("[=@]", word)[-1]
            if 0 < len(path) < 300 and (effect := named_effect("read", path, self.scene)).secret:
                self.note(effect)

    def read_variable(self, name: str) -> None:
        """Note a read of a variable if it is a secret. "*" is the whole environment."""
        if name == "*" or self.scene.secret_name(name):
            self.note(secret_read(name, "the whole environment"))

    def set_variable(self, name: str) -> None:
        """Note the effect of setting an environment variable."""
        effect = variable_effect(None if COMPUTED in name else name)
        if effect.alarm:
            self.note(effect)
        elif not _HARMLESS_VARIABLES.fullmatch(name):  # PATH or PAGER makes any program another
            self.starts(UNKNOWN_PROGRAM)

    def git_options(self, words: list[str]) -> list[str]:
        """Read git's own options, which can make it run other programs, and return the rest."""
        while words and words[0].startswith("-") and words[0] != "--version":
            if words[0] not in ("--no-pager", "-C"):
                self.starts(UNKNOWN_PROGRAM)
            if words[0] == "-C":
                count = len(self.folders)
                self.enter("".join(words[1:2]))
                self.folders = self.folders[:count]  # git stops if it cannot go there
            self.is_lost |= words[0].startswith("--work-tree")
            words = words[2 if words[0] in ("-C", "-c", "--git-dir", "--work-tree") else 1 :]
        self.command = " ".join(["git", *words]).replace(COMPUTED, "$?")  # as rules spell it
        return words


def _start_of(path: str) -> str:
    """Return a script's text, up to just past the length limit, or "" for a binary."""
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            text = file.read(_LONGEST + 1)
    except OSError:
        return ""
    return "" if "\0" in text else text


def _arguments(words: list[str], traits: dict[str, str]) -> Arguments:
    valued = f"{traits.get('takes', '')},{traits.get('output', '')}".split(",")
    options: dict[str, str] = {}
    operands: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--" or ("wraps" in traits and not word.startswith("-")):
            if word != "--":
                operands.append(word)
            operands += rest
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            name = next((one for one in valued if one.startswith(name)), name)  # abbreviated
            options[name] = value if equals or name not in valued else next(rest, "")
        elif word.startswith("-") and word != "-":
            at = next((n for n in range(1, len(word)) if f"-{word[n]}" in valued), len(word))
            if at > 1:
                options[word[:at]] = ""
            if at < len(word):
                options[f"-{word[at]}"] = word[at + 1 :] or next(rest, "")
        else:
            operands.append(word)
    return Arguments(words, options, operands)
