"""What a shell command would do: every part of a chain, pipe or substitution."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from .._core.risk import Effect, Risk, effects_of, summed
from .paths import Action, Scene, inside, named_effect, resolve, variable_effect
from .tables import Entry, find
from .words import COMPUTED, Command, Splitter

_ANY = Entry(3, "process", {})
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
_HARMLESS_VARIABLES = re.compile(r"LC_\w+|LANG|TZ|NO_COLOR|COLUMNS|[a-z_0-9]+")
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/sbin", "/usr/sbin")
_PLAIN_SED = re.compile(
    r"(\s*((\d+|\$|/[^/\\]*/)(,(\d+|\$|/[^/\\]*/))?)?"
    r"([pdq]|s/([^/\\]|\\.)*/([^/\\]|\\.)*/[gIp\d]*)\s*(;|$))+"
)
_SAYS = {"network": "uses the network: ", "install": "installs packages: "}


def classify_shell(command: str | Sequence[str], scene: Scene) -> Risk:
    """A string is read as a POSIX shell would read it; a sequence is a program's arguments."""
    shell = _Shell(scene)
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


class _Shell:
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.folders = [scene.cwd]  # a cd may fail, or end with its subshell
        self.effects: list[Effect] = []
        self.command = ""  # the one being read
        self.input: list[str] = []  # its here-documents

    def note(self, effect: Effect) -> None:
        self.effects.append(effect._replace(command=effect.command or self.command))

    def script(self, text: str) -> None:
        for command in Splitter(text.replace(COMPUTED, ""), {"HOME": self.scene.home}).split():
            self.run(command)

    def run(self, command: Command) -> None:
        self.input = [text for operator, text in command.redirections if "<<" in operator]
        self.program(command.words)
        for name in command.variables:
            self.read_variable(name)
        for text in (*command.words, *self.input):
            if secret := self.scene.secret_in(text):
                self.note(Effect(3, "secret", f"is given the secret {secret}", secret=secret))
        for operator, target in command.redirections:
            if target.startswith(("/dev/tcp/", "/dev/udp/")):
                self.note(Effect(3, "network", f"uses the network: {target}"))
            elif "<<" not in operator and not ("&" in operator and re.fullmatch(r"\d+|-", target)):
                self.touch("write" if ">" in operator else "read", [target])

    def program(self, words: list[str]) -> None:
        self.command = " ".join(words).replace(COMPUTED, "$?") or ":"
        while words and (assigned := _ASSIGNMENT.match(words[0])):
            words = words[1:]
            self.command = " ".join(words).replace(COMPUTED, "$?") or self.command
            self.set_variable(assigned[1])
        if not words:
            return
        folder, name = os.path.split(words[0])
        name = re.sub(r"^(python|pip)[\d.]*$", r"\1", name.removesuffix(".exe"))
        rest = words[1:]
        entry = find(name, "commands") if re.fullmatch(r"[^*]+", name) else None
        if name == "git":
            rest = self.git_options(rest)
        if not entry and (verb := next((w for w in rest if not w.startswith("-")), None)):
            entry = find(f"{name}.{verb}", "commands")
            if rest[0] != verb and entry and not entry.level:
                entry = None
            rest = rest[rest.index(verb) + 1 :] if entry else rest
        entry = entry or _ANY
        options, operands = _arguments(rest, entry.traits)
        if (
            folder not in _SYSTEM_FOLDERS
            or any(_has(options, one) for one in entry.traits.get("unless", "").split(",") if one)
            or len(operands) > int(entry.traits.get("most", len(operands)))
            or (entry.traits.keys() & {"unless", "output", "most"} and _may_be_option(rest))
        ):
            self.starts(_ANY)
        if COMPUTED in words[0]:
            self.note(Effect(3, "dynamic", "runs a program with a computed name", native=True))
        if "wraps" not in entry.traits or entry.level or not operands:
            self.starts(entry)
        self.follow(name, entry.traits, rest, options, operands)

    def follow(
        self,
        name: str,
        traits: dict[str, str],
        rest: list[str],
        options: dict[str, str],
        operands: list[str],
    ) -> None:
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
                mark = options.get("-I") or "{}"
                inner = [word.replace(mark, COMPUTED) for word in inner or ["echo"]] + [COMPUTED]
            elif name == "env" and all(map(_ASSIGNMENT.match, inner)):
                self.read_variable("*")
            if "-u" in options and name == "env":
                self.set_variable(options["-u"])
            if inner:
                self.program(inner)
        elif "special" in traits:
            getattr(self, "_" + traits["special"])(rest, options, operands, "moves" in traits)
        elif not traits and name not in ("echo", "for", "case", "test", "["):
            self.mentions(rest)

    def starts(self, entry: Entry) -> None:
        text = f"{_SAYS.get(entry.category, 'runs ')}{self.command[:200]}"
        self.note(Effect(entry.level, entry.category, text, native=entry.level > 0))

    def touch(self, action: Action, words: Sequence[str]) -> None:
        for word in words[:200]:
            if word in ("-", ""):
                continue
            for folder in self.folders:
                for path in _paths(action, word, folder):
                    effect = named_effect(action, path, self.scene._replace(cwd=folder))
                    self.note(effect._replace(native=action != "read"))
        if len(words) > 200:
            raise ValueError("it names too many files")

    def mentions(self, words: list[str]) -> None:
        """A program that is not known may read any file that it is told of."""
        for word in words[:200]:
            path = re.split("[=@]", word)[-1]
            if 0 < len(path) < 300 and (effect := named_effect("read", path, self.scene)).secret:
                self.note(effect)

    def read_variable(self, name: str) -> None:
        if name == "*" or self.scene.secret_name(name):
            said = "the whole environment" if name == "*" else f"the secret {name}"
            self.note(Effect(3, "secret", f"reads {said}", secret=name))

    def set_variable(self, name: str) -> None:
        effect = variable_effect(None if COMPUTED in name else name)
        if effect.alarm:
            self.note(effect)
        elif not _HARMLESS_VARIABLES.fullmatch(name):  # PATH or PAGER makes any program another
            self.starts(_ANY)

    def git_options(self, words: list[str]) -> list[str]:
        shown = self.command
        while words and words[0].startswith("-") and words[0] != "--version":
            if words[0] not in ("--no-pager", "-C"):
                self.starts(_ANY)
            words = words[2 if words[0] in ("-C", "-c", "--git-dir", "--work-tree") else 1 :]
            self.command = shown
        self.command = " ".join(["git", *words]).replace(COMPUTED, "$?")  # as rules spell it
        return words

    # What `special=` names. Each gets the arguments, and the same split in two.

    def _cd(self, _: list[str], __: object, operands: list[str], *___: object) -> None:
        target = operands[0] if operands else "~"
        if COMPUTED in target or target == "-":
            self.starts(_ANY)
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
            self.starts(_ANY)

    def _grep(
        self, _: list[str], options: dict[str, str], operands: list[str], *__: object
    ) -> None:
        self.touch("read", operands[not (_has(options, "-e") or _has(options, "-f")) :])

    def _jq(self, words: list[str], *_: object) -> None:
        if any(re.search(r"\$ENV|\benv\b", word) for word in words):
            self.read_variable("*")

    def _awk(
        self, words: list[str], options: dict[str, str], operands: list[str], *_: object
    ) -> None:
        program = "".join(operands[:1])
        acts = r"system|getline|ENVIRON|@|\0|print.*[>|]"
        if options.keys() - {"-F", "-v"} or re.search(acts, program, re.DOTALL):
            self.starts(_ANY)
        self.touch("read", operands[1:])

    def _sed(
        self, words: list[str], options: dict[str, str], operands: list[str], *_: object
    ) -> None:
        in_place = _has(options, "-i") or _has(options, "--in-place")
        script = "".join(operands[:1])
        plain = options.keys() <= {"-n", "-E", "-r", "-i"} and not _may_be_option(words)
        if not (plain and len(script) < 500 and _PLAIN_SED.fullmatch(script)):
            self.starts(_ANY)
        self.touch("write" if in_place else "read", operands[1:])

    def _find(self, words: list[str], *_: object) -> None:
        count = next((n for n, word in enumerate(words) if word[:1] in "-(!"), len(words))
        roots, shown = words[:count] or ["."], self.command
        self.touch("read", roots)
        if _may_be_option(words):
            self.starts(_ANY)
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
        if _has(options, "-t") or _has(options, "--target-directory") or _may_be_option(words):
            self.starts(_ANY)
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
        if self.command.startswith("wget") != _has(options, "-O"):
            self.touch("write", [COMPUTED])

    def _shell(
        self, _: list[str], options: dict[str, str], operands: list[str], *__: object
    ) -> None:
        scripts = operands[:1] if _has(options, "-c") else [] if operands else self.input
        if not scripts or any(not re.fullmatch("-[ceux]+", option) for option in options):
            self.starts(_ANY)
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


def _arguments(words: list[str], traits: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """Options, each with its value if it is known to take one, and operands."""
    valued = f"{traits.get('takes', '')},{traits.get('output', '')}".split(",")
    options: dict[str, str] = {}
    operands: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--" or ("wraps" in traits and not word.startswith("-")):
            operands += [word, *rest][word == "--" :]
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            name = next((one for one in valued if one.startswith(name)), name)  # abbreviated
            options[name] = value if equals or name not in valued else next(rest, "")
        elif word.startswith("-") and word != "-":
            at = next((n for n in range(1, len(word)) if f"-{word[n]}" in valued), len(word))
            options.update({word[:at]: ""} if at > 1 else {})
            if at < len(word):
                options[f"-{word[at]}"] = word[at + 1 :] or next(rest, "")
        else:
            operands.append(word)
    return options, operands


def _has(options: dict[str, str], wanted: str) -> bool:
    if wanted.startswith("--"):
        return any(len(one) > 2 and wanted.startswith(one) for one in options)
    return any(wanted[1] in one for one in options if not one.startswith("--"))


def _may_be_option(words: list[str]) -> bool:
    return any(re.match(r"(-.*)?\0", word) for word in words)


def _paths(action: Action, word: str, folder: str) -> list[str | None]:
    """What a word stands for. None is a path that cannot be told."""
    fixed = re.split(r"[\0*?\[]", word)[0]
    if fixed == word:
        return [word]
    parent, start = os.path.split(fixed)
    if action == "delete" and word[len(fixed) :] == "*" and start in ("", "."):
        return [parent or "."]  # all that is in it
    if COMPUTED in word:
        return [None, os.path.join(parent, "*")] if parent and action != "read" else [None]
    from glob import iglob
    from itertools import islice

    deep = re.search(r"[*?\[].*/", word) is not None  # that search could take any time
    found = [] if deep else list(islice(iglob(word, root_dir=folder), 50))
    return [*found, None if deep and action == "read" else word]
