"""Follow a script into the modules beside it, which no guard sees in another process."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable

from .._core.risk import Risk
from .paths import PathContext
from .walk import Statements, parse

_MENTION = re.compile(r"(?<!def )\b\w+")
_ENDINGS = (".py", "/__init__.py")


class WithImports(Statements):
    """Follows each module that the code imports, if `read` gives a text for its relative path."""

    def __init__(
        self,
        script: str,
        path_context: PathContext,
        classify_shell: Callable[..., Risk],
        read: Callable[[str], str],
    ) -> None:
        super().__init__({}, path_context, classify_shell)
        self._read = read
        self._package = ""  # of the module that is being followed
        self.mentioned = set(_MENTION.findall(script))  # the words of all the texts so far
        self.skipped: set[str] = set()  # methods, since they were not among those
        # The script's `sys.argv` is not that of this process.
        self.followed_modules["sys"] = self.enter("sys", None)
        self.followed_modules["sys"].variables["argv"] = (self.new("data"),)

    @property
    def has_followed(self) -> bool:
        """Whether the script has imported a module of the project."""
        return self.followed_modules.keys() != {"sys"}

    @property
    def _is_in_module(self) -> bool:
        return self.scope.outermost() is not self.top

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self._follow_module(alias.name)
        super()._Import(node)

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        package = self._package.rsplit(".", node.level - 1)[0] if node.level else ""
        module = ".".join(filter(None, [package, node.module]))
        if not module:
            return
        for alias in node.names:
            self._follow_module(f"{module}.{alias.name}")  # it may be a submodule
        super()._ImportFrom(ast.ImportFrom(module, node.names, 0))
        if node.names[0].name == "*" and module in self.followed_modules:
            for name, value in list(self.followed_modules[module].variables.items()):
                self.bind(name, value)

    def _If(self, node: ast.If) -> None:
        if not (self._is_in_module and ast.unparse(node.test) == "__name__ == '__main__'"):
            super()._If(node)

    def _ClassDef(self, node: ast.ClassDef) -> None:
        """Follow a module's class without the methods that nothing mentions.

        A base class may call any of them.
        """
        if self._is_in_module and not node.bases:
            methods = (part.name for part in node.body if isinstance(part, ast.FunctionDef))
            unused = {name for name in methods if not name.startswith("__")} - self.mentioned
            node.body = [part for part in node.body if getattr(part, "name", "") not in unused]
            self.skipped |= unused
        super()._ClassDef(node)

    def _follow_module(self, name: str) -> None:
        parent = name.rpartition(".")[0]
        if parent:
            self._follow_module(parent)
        for ending in _ENDINGS:
            if name not in self.followed_modules and (text := self._source(name, ending)):
                self._run_module(name, text, name if "/" in ending else parent)

    def _source(self, name: str, ending: str) -> str:
        return self._read(name.replace(".", os.sep) + ending)

    def _run_module(self, name: str, text: str, package: str) -> None:
        outer, known = (self.scope, self._package), set(self.idle)
        self.scope = self.followed_modules[name] = self.enter(name, None)
        self._package = package
        self.mentioned.update(_MENTION.findall(text))
        if tree := parse(text):
            self.block(tree.body)
        self.scope, self._package = outer
        # Unlike a script's own functions, most of a module's are not meant for this script.
        self.idle.update(dict.fromkeys(self.idle.keys() - known, False))
