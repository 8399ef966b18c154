"""Work out the effects of shell commands, by commands.txt and the programs' own arguments."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from itertools import dropwhile, pairwise, product, takewhile
from typing import NamedTuple

from .._core.risk import Effect, Risk, effects_of, summed
from . import recipes
from .paths import (
    Action,
    PathContext,
    counts_within,
    file_effect,
    inside,
    listing_effect,
    named_effect,
    resolve,
    secret_read,
    secret_sent,
    variable_effect,
)
from .shell_words import ANY_TARGET, COMPUTED, SimpleCommand, Splitter, Targets
from .values import TableEntry, find

UNKNOWN_PROGRAM = TableEntry(3, "process", {})
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
_HARMLESS_VARIABLES = re.compile(r"LC_\w+|LANG|TZ|NO_COLOR|COLUMNS|[a-z_0-9]+")
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/sbin", "/usr/sbin")
_KEEPS_INPUT = ("-k", "--keep", "-c", "--stdout", "--to-stdout", "-l", "--list", "-t", "--test")
_LOOPS = frozenset(("for", "while", "until", "select"))
_NOT_READERS = ("echo", "for", "case", "test", "[", "basename", "dirname")
_LONGEST = 200_000  # characters of one script
# For text that is not parsed: the deleting commands of POSIX, cmd.exe and PowerShell.
_DELETING_COMMAND = re.compile(
    r"(?i)((?<![\w.$-])|(?<=/[ck]))(rm|rmdir|unlink|shred|mv|del|erase|rd|ri|move|mi|rimraf"
    r"|deltree|sdelete|format(\.com)? [a-z]:|(remove|move|clear)-item|clear-(content|disk)|clc"
    r"|clear-recyclebin|format-volume|-delete|/mir|/purge|/move?)(\.exe)?(?![\w-]|\.\w| *= )"
    r"|(::|\.)delete\w*\(|(%|foreach(-object)?) +delete\b"
)
_ESCAPES = re.compile(r"""[\^`]|['"] *\+ *['"]""")  # d^el, R`emove-Item and 'Remove' + '-Item'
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
        self, path_context: PathContext, input: str, classify_python: Callable[..., Risk]
    ) -> None:
        self._classify_python = classify_python
        self.path_context = path_context
        self.folders = [path_context.cwd]  # a cd may fail, or end with its subshell
        self.is_lost = False  # it may be in a folder that cannot be known
        self.links: list[str] = []  # that it makes, so that where they lead cannot be looked up
        self.exported: set[str] = set()  # the variables that it sets
        self.tasks: set[tuple[str, ...]] = set()  # each task runner's file and goals, once read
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
        commands = Splitter(text.replace(COMPUTED, ""), {"HOME": self.path_context.home}).split()
        first_loop = next((n for n, one in enumerate(commands) if _LOOPS & {*one.words[:2]}), None)
        for index, command in enumerate(commands):
            if index == first_loop:  # each round may start in another folder
                self.is_lost |= any({"cd", "pushd"} & {*one.words[:2]} for one in commands[index:])
            self.run(command)

    def run(self, command: SimpleCommand) -> None:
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
            if secret := self.path_context.secret_in(text):
                self.note(Effect(3, "secret", f"is given the secret {secret}", secret=secret))

    def script_file(self, word: str, language: str = "") -> None:
        """Note what a shell or Python script does to files, as effects of the present command."""
        shown, is_piped, start = self.command, self.is_piped, len(self.effects)
        written = {effect.path for effect in self.effects if effect.category == "file_write"}
        for folder in self.folders:
            read = named_effect("read", word, self.path_context._replace(cwd=folder))
            if read.path in written:
                self.unreadable("it runs a script that it has just written")
            elif not read.secret and (text := _start_of(read.path)):
                first_line = text.partition("\n")[0]
                kind = language or (first_line if first_line.startswith("#!") else word)
                self.spend(100 + len(text) // 20)
                if re.search(r"python|\.py$", kind):
                    self.python(text, os.path.dirname(read.path))
                elif re.search(r"\b(ba|da|k|z)?sh\b", kind):
                    self.script(text)
        self.effects[start:] = [
            effect._replace(command=shown)
            for effect in self.effects[start:]
            if effect.path and effect.level > 1 and not effect.secret
        ]
        self.command, self.is_piped = shown, is_piped

    def python(self, code: str, folder: str = "") -> None:
        """Note what Python code does in a process of its own, where no guard sees real paths.

        Its modules are looked for in the script's `folder`, the working one and `src` there.
        """
        if len(code) > _LONGEST:
            raise ValueError("it is too long")
        path_context = self.path_context._replace(cwd=self.folders[0])
        is_vague = COMPUTED in code or "argv" in code or self.is_lost
        folders = [folder or path_context.cwd, path_context.cwd, f"{path_context.cwd}/src"]

        def read(module: str) -> str:
            return next(filter(None, (_start_of(os.path.join(one, module)) for one in folders)), "")

        risk = self._classify_python(code.replace(COMPUTED, "_"), path_context, read)
        for effect in effects_of(risk):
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
        if verb := next((w for w in rest if not w.startswith("-")), None):
            of_verb = find(f"{name}.{verb}", "commands")
            if of_verb and (of_verb.level or rest[0] == verb):
                entry, rest = of_verb, rest[rest.index(verb) + 1 :]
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
        if folder not in _SYSTEM_FOLDERS or name.endswith(".py"):  # as after `uv run`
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
            self.is_lost |= given.has("--chdir", "--directory", "--cwd") or bool(
                {"-C", "-D"} & {*options}
            )
            if inner:
                # It may be a whole command, or the value of an option that is not listed.
                if (options or " " in inner[0]) and not find(inner[0], "commands"):
                    self.skim(inner[:1] if " " in inner[0] else inner[1:3])
                self.program(inner)
        elif "special" in traits:
            getattr(self, "_" + traits["special"])(given)
        elif not traits and name not in _NOT_READERS:
            self.mentions(words)

    def starts(self, entry: TableEntry) -> None:
        """Note that the current command starts a program with this entry's level."""
        text = f"{_SAYS.get(entry.category, 'runs ')}{self.command[:200]}"
        self.note(Effect(entry.level, entry.category, text, native=entry.level > 0))

    def enter(self, folder: str) -> None:
        """Change to a folder. The earlier ones stay possible, since that may fail."""
        if re.search(r"[\0*?\[]|^~[^/]|^[-+]\d*$", folder):
            self.starts(UNKNOWN_PROGRAM)
            self.is_lost = True
            return
        places = [resolve(folder, self.path_context._replace(cwd=one)) for one in self.folders]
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
                found += self._targets.effects(action, word, self.path_context._replace(cwd=folder))
            if self._passes_new_link(action, word):
                found.append(ANY_TARGET[action])
            self.spend(len(found))
            for effect in found:
                self.note(effect._replace(native=action != "read"))

    def read_whole(self, words: Sequence[str]) -> None:
        """Note reads of these files, and of all that is below the folders among them."""
        start = len(self.effects)
        self.touch("read", words)
        folders = (effect.path for effect in self.effects[start:] if os.path.isdir(effect.path))
        self.touch("read", [os.path.join(folder, "**") for folder in folders])

    def _passes_new_link(self, action: Action, word: str) -> bool:
        """Tell whether a path may go through one of `links`. To delete or list one does not."""
        is_own_name = action == "delete" or self.command.startswith(("ls ", "readlink ", "ln "))
        through = os.path.dirname(word) if is_own_name else word
        for folder, link in product(self.folders, self.links):
            self.spend(1)
            pattern = os.path.normpath(os.path.join(folder, through)).split(os.sep)
            parts = link.split(os.sep)
            if len(pattern) >= len(parts) and all(map(fnmatch, parts, pattern)):
                return True
        return False

    def skim(self, texts: Sequence[str]) -> None:
        """Look for a delete in commands that are not parsed. Its target cannot be known."""
        unescaped = [_ESCAPES.sub("", text) for text in texts]
        if any(map(_DELETING_COMMAND.search, [*texts, *unescaped])):
            self.touch("delete", [COMPUTED])

    def unreadable(self, why: object) -> None:
        """Note a command that could do anything. Every rule that denies or asks covers it."""
        text = f"runs a command that cannot be read, and could do anything: {why}"
        self.note(Effect(4, "dynamic", text, path="*", alarm="delete_outside", native=True))

    def mentions(self, words: list[str]) -> None:
        """Note the files among the arguments, since an unknown program may read them."""
        for word in dict.fromkeys(words):
            if 0 < len(path := re.split("[=@]", word)[-1]) < 300:
                effect = named_effect("read", path, self.path_context)
                if effect.secret:
                    self.note(effect)
                elif os.path.isfile(effect.path):
                    self.note(effect._replace(level=0))  # for rules to see

    def read_variable(self, name: str) -> None:
        """Note a read of a variable if it is a secret. "*" is the whole environment."""
        if name == "*" or self.path_context.secret_name(name):
            self.note(secret_read(name, "the whole environment"))

    def set_variable(self, name: str) -> None:
        """Note the effect of setting an environment variable."""
        self.exported.add(name)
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
        with open(path, encoding="utf-8-sig", errors="replace") as file:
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


_PLAIN_CURL = re.compile(
    r"-[sSLfIiqvoO]+|--(silent|location|fail|head|quiet|output(-document)?|max-time)|-[Hm]"
)
# Scripts that only print, delete lines or substitute. Others can write files and run commands.
_PLAIN_SED = re.compile(
    r"(\s*((\d+|\$|/[^/\\]*/)(,(\d+|\$|/[^/\\]*/))?)?"
    r"([pdq]|s/([^/\\]|\\.)*/([^/\\]|\\.)*/[gIp\d]*)\s*(;|$))+"
)
_RUNS_NO_TASK = ("-n", "--dry-run", "--list", "--summary", "--show", "--help", "--version")
_TASK_FOLDER_OPTIONS = ("-C", "--directory", "--prefix", "--cwd", "--dir", "--workspace", "-w")
_OTHER_SCRIPTS = (".r", ".js", ".mjs", ".cjs", ".pl", ".rb")
_TASK_FILE_OPTIONS = ("-f", "--file", "--justfile")
_DELETING_TASK = re.compile(r"(\w+[-:]|[a-z]+)?(clean(all)?|purge|uninstall)([-:]\w+)*")
# An argument that makes a program delete, as in `aws s3 rm` or `ssh host "rm a"`.
_DELETING_ARGUMENT = re.compile(r"rm( .*)?|rb|rmdir|(--)?delete|remove|purge", re.DOTALL)
# How Perl, Ruby, Node, R and awk delete files, themselves or through a shell.
_DELETING_FUNCTION = (
    r"\b(?:unlink(?:Sync)?|rmdir(?:Sync)?|rmSync|rmtree|remove_tree|file\.remove"
    r"|(?:file|dir)_delete|(?:File|Dir)\.delete|FileUtils\.(?:rm|remove)\w*|(?:fs|promises)\.rm)\b"
)
_DELETING_CODE = re.compile(rf"{_DELETING_FUNCTION}|[\"'`]rm[\s\"']")
# In a script: such a function with its argument, if that is one plain path, or a shell's `rm`.
_DELETING_CALL = re.compile(
    rf"""{_DELETING_FUNCTION}(?:\(\s*["']([^"'$#]+)["']\s*(?:\)|,\s*(?:\w+ ?=|\{{)))?"""
    r"""|["'`]rm\s|(?<!\bc)\(["']rm["']\s*,"""
)


class ShellReader(Shell):
    """Reads one command. It has a method for each `special=` in commands.txt."""

    def read(self, command: str | Sequence[str]) -> Risk:
        """Return the risk of a command line, or of a program with its arguments."""
        words = [command] if isinstance(command, str) else [str(word) for word in command]
        try:
            if isinstance(command, str) and sys.platform == "win32":  # it goes to cmd.exe
                self.skim([command])
                self.script(re.sub(r'\\(?!")', "/", command))
            elif isinstance(command, str):
                self.script(command)
            else:
                self.run(SimpleCommand(words, [], []))
        except (ValueError, RecursionError) as error:
            self.command = " ".join(words)
            self.unreadable(error if isinstance(error, ValueError) else "it is nested too deeply")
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

    def _list(self, given: Arguments) -> None:
        if not given.operands:
            self._note_listings(["*"])

    def _echo(self, given: Arguments) -> None:
        self._note_listings([word for word in given.operands if "*" in word or "?" in word])

    def _note_listings(self, patterns: list[str]) -> None:
        for folder, word in product(self.folders, patterns):
            self.spend(1)
            pattern = resolve(word, self.path_context._replace(cwd=folder))
            self.note(listing_effect(pattern, self.path_context))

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

    def _diff(self, given: Arguments) -> None:
        if any(os.path.isfile(resolve(one, self.path_context)) for one in given.operands):
            self.touch("read", given.operands)
        else:
            self.read_whole(given.operands)

    def _rsync(self, given: Arguments) -> None:
        self.mentions(given.words)
        self.read_whole(given.operands[:-1])
        if any(option.startswith("--del") for option in given.options):
            self.touch("delete", given.operands[1:])
        if given.has("--remove-source-files"):
            self.touch("delete", given.operands[:-1])

    def _archiver(self, given: Arguments) -> None:
        self.mentions(given.words)
        folder = given.options.get("-C") or given.options.get("--directory") or ""
        self.read_whole([os.path.join(folder, operand) for operand in given.operands])
        if given.has("--remove-files", "--move") or (
            self.command.startswith("zip") and given.has("-m")
        ):
            self.touch("delete", [COMPUTED])

    def _compressor(self, given: Arguments) -> None:
        """Note the delete of each file that is replaced by a packed or an unpacked one."""
        self.mentions(given.words)
        if not given.has(*_KEEPS_INPUT):
            self.touch("delete", given.operands)

    def _task_runner(self, given: Arguments) -> None:
        """Note what a task does to files. One named like `clean` may delete anything."""
        if any(map(_DELETING_TASK.fullmatch, given.operands)) and not given.has(*_RUNS_NO_TASK):
            self.touch("delete", [COMPUTED])
        self._tasks(given)

    def _package_install(self, given: Arguments) -> None:
        """Note what the project's own scripts do when its packages are installed."""
        self._tasks(given._replace(operands=["install", "prepare"]))

    def _tasks(self, given: Arguments) -> None:
        """Note the deletes in the recipes of these tasks, and their writes to known paths."""
        self.mentions(given.words)
        if given.has(*_RUNS_NO_TASK):
            return
        shown, outer = self.command, (self.folders, self.is_lost)
        self.enter(next(filter(None, map(given.options.get, _TASK_FOLDER_OPTIONS)), "."))
        start = len(self.effects)
        named = [given.options[one] for one in _TASK_FILE_OPTIONS if one in given.options]
        names = named or recipes.FILE_NAMES.get(os.path.basename(shown.split()[0]), ())
        for folder, name in product(self.folders, names):
            task = (os.path.join(folder, name), *given.operands)
            if task not in self.tasks:  # a recipe may run its own file again
                self.tasks.add(task)
                for line, is_due in self._task_lines(task[0], given).items():
                    self._recipe_line(line, is_due=is_due or given.has("-B", "--always-make"))
        self.effects[start:] = [effect._replace(command=shown) for effect in self.effects[start:]]
        self.command, (self.folders, self.is_lost) = shown, outer

    def _task_lines(self, path: str, given: Arguments) -> dict[str, bool]:
        if path.endswith(".json"):
            scripts = recipes.package_scripts(self._task_file(path), given.operands)
            return dict.fromkeys(scripts, True)
        text = recipes.with_includes(path, self._task_file)
        exported = {*os.environ, *self.exported}
        return recipes.commands(text, given.operands, exported, self.folders[0])

    def _task_file(self, path: str) -> str:
        text = _start_of(path)
        self.spend(10 + len(text) // 20)
        return text

    def _recipe_line(self, line: str, *, is_due: bool) -> None:
        """Note a line's deletes, and if it is due, its changes to known paths."""
        start = len(self.effects)
        try:
            self.script(line)
        except ValueError:  # such as a call of one of make's functions
            self.spend(1)
            self.skim([line])
        self.effects[start:] = [
            effect for effect in self.effects[start:] if counts_within(effect, writes=is_due)
        ]

    def _storage(self, given: Arguments) -> None:
        """Note a delete of any file if a program is told to delete something that is computed."""
        words = given.words
        self.mentions(words)
        if COMPUTED in "".join(words) and any(map(_DELETING_ARGUMENT.fullmatch, words)):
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
        named = (word for word in given.operands if word.lower().endswith(_OTHER_SCRIPTS))
        for path in product(self.folders, named):
            code = re.sub(r"(?m)(?:^|\s)(?:#|//).*", "", _start_of(os.path.join(*path)))
            moves = re.search(r"\b(?:setwd|chdir)\b", code)
            for target in _DELETING_CALL.findall(code):
                self.touch("delete", [COMPUTED if moves or not target else target])

    def _copy(self, given: Arguments, *, links: bool = False) -> list[str]:
        """Note the files that a copy writes, and return its sources."""
        operands, here = given.operands, self.path_context._replace(cwd=self.folders[0])
        if given.has("-t", "--target-directory") or given.may_hide_option:
            self.starts(UNKNOWN_PROGRAM)
            operands = [*operands, given.options.get("--target-directory") or "".join(operands[:1])]
        *sources, target = operands or [""]
        is_folder = os.path.isdir(resolve(target, here))
        made = [f"{target}/{os.path.basename(one.rstrip('/'))}" for one in sources]
        self.touch("write", made if is_folder else [target])
        keeps_links = self.command.startswith("mv") or given.has("-a", "-d", "-P", "-r", "-R")
        has_link = any(os.path.islink(resolve(one, here, follow=False)) for one in sources)
        if links or given.has("-s", "--symbolic-link") or (keeps_links and has_link):
            new = made if is_folder and not given.has("-n", "-T") else [target]
            self.links += (resolve(one, here, follow=False) for one in new)
        return sources

    def _cp(self, given: Arguments) -> None:
        self.read_whole(given.operands[1:] if given.has("-t") else given.operands[:-1])
        self._copy(given)

    def _link(self, given: Arguments) -> None:
        operands = [*given.operands, "."] if len(given.operands) == 1 else given.operands
        self._copy(given._replace(operands=operands), links=True)

    def _move(self, given: Arguments) -> None:
        sources, project = self._copy(given), self.path_context.project
        start = len(self.effects)
        self.touch("delete", sources)
        for index, effect in enumerate(self.effects[start:], start):
            is_ours = effect.level == 3 and inside(effect.path, project)
            if (
                is_ours and file_effect("write", effect.path, self.path_context).level == 2
            ):  # none is lost
                text = effect.text.replace("deletes", "moves", 1)
                self.effects[index] = effect._replace(level=2, category="file_write", text=text)

    def _dd(self, given: Arguments) -> None:
        self.touch("read", [word[3:] for word in given.words if word.startswith("if=")])
        self.touch("write", [word[3:] for word in given.words if word.startswith("of=")])

    def _curl(self, given: Arguments) -> None:
        self.mentions(given.words)
        if not all(map(_PLAIN_CURL.fullmatch, given.options)):  # it may upload, or worse
            self.starts(TableEntry(3, "network", {}))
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
        module = words[words.index("-m") + 1] if "-m" in words[:-1] else ""
        if module in ("pip", "peterlite"):
            self.program(words[words.index("-m") + 1 :])
        elif module:
            for ending in (".py", "/__main__.py"):
                self.script_file(module.replace(".", "/") + ending, "python")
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
