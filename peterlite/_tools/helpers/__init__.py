"""The functions that `peter` carries, for agent code and users alike.

These docstrings are what `peter.help` shows. The bodies load on first use.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ... import _optional

if TYPE_CHECKING:
    from ..._core.messages import Image
    from ..._features.artifacts.publishing import Artifact
    from .shell import Finished, ShellJob

Place = str | os.PathLike[str]


class Helpers:
    """The base class that gives `peter` its helper methods."""

    def read(
        self, path: Place, *, offset: int = 1, limit: int | None = None, encoding: str | None = None
    ) -> str:
        """A text file, or `limit` lines of it from line `offset`. Every line ends in \\n."""
        from .files import read

        return read(path, offset, limit, encoding)

    def write(self, path: Place, content: str, *, encoding: str | None = None) -> None:
        """Create or replace a text file. One that exists keeps its line endings."""
        from .files import write

        write(path, content, encoding)

    def edit(self, path: Place, old: str, new: str, *, encoding: str | None = None) -> None:
        """Replace `old`, which must occur exactly once in a text file, with `new`."""
        from .files import edit

        edit(path, old, new, encoding)

    def grep(
        self,
        pattern: str,
        path: Place = ".",
        *,
        glob: str = "*",
        ignore_case: bool = False,
        literal: bool = False,
        ignored: bool = False,
        limit: int = 100,
        encoding: str | None = None,
    ) -> list[tuple[str, int, str]]:
        """Search text files for a regular expression: (path, line number, line) of each match.

        `glob` picks the files, as in `find`. `ignored` includes what .gitignore leaves out.
        """
        from .files import grep

        return grep(pattern, path, glob, ignore_case, literal, ignored, limit, encoding)

    def find(
        self, glob: str = "*", path: Place = ".", *, ignored: bool = False, limit: int = 1000
    ) -> list[str]:
        """The files below a folder that match a glob, such as *.csv or src/**/*.{py,R}.

        `ignored` includes what .gitignore leaves out.
        """
        from .files import find

        return find(glob, path, ignored, limit)

    def ls(self, path: Place = ".", *, ignored: bool = False, limit: int = 1000) -> list[str]:
        """List the names in a folder. Those of folders end in /."""
        from .files import ls

        return ls(path, ignored, limit)

    def sh(
        self,
        command: str | Sequence[Place],
        *,
        input: str = "",
        cwd: Place = ".",
        timeout: float = 120,
        check: bool = False,
    ) -> Finished:
        """Run a shell command or a list of arguments: .returncode, .stdout and .stderr.

        After `timeout` seconds all its processes are killed, and TimeoutError is raised.
        With `check`, a return code other than 0 raises ChildProcessError.
        """
        from .shell import sh

        return sh(command, input, cwd, timeout, check)

    def script(
        self,
        source: Place,
        lang: str | None = None,
        *,
        args: Sequence[Place] = (),
        cwd: Place = ".",
        timeout: float = 120,
        check: bool = False,
    ) -> Finished:
        """Run code in `lang` (sh, bash, R, node, python, perl, ruby, julia), as `sh` would.

        Without `lang`, `source` is the path of a script, whose suffix tells its language.
        """
        from .shell import script

        return script(source, lang, args, cwd, timeout, check)

    def bg(self, command: str | Sequence[Place], *, cwd: Place = ".") -> ShellJob:
        """Start a long job in the background: .read(), .write(text), .wait(timeout), .kill()."""
        from .shell import bg

        return bg(command, cwd)

    def sql(
        self,
        query: str,
        connection: Any = None,
        /,
        *,
        params: Sequence[Any] | Mapping[str, Any] = (),
        **tables: Any,
    ) -> Any:
        """Run SQL on a database connection, or on data frames: sql("select * from t", t=df).

        Data frames give a data frame. A connection, or lists of dicts, give a list of dicts.
        """
        from .sql import sql

        return sql(query, connection, params, tables)

    def app(
        self,
        id: str,
        data: Sequence[str] | Mapping[str, Any] = (),
        *,
        files: Mapping[str, str | bytes] | None = None,
    ) -> Artifact:
        """Serve a web page or a small app to the user, who is given its address.

        `files` maps names to text: index.html for a page, or app.py that defines `app`, a WSGI
        app or, if installed, Shiny for Python. Files of earlier calls with this id stay. If the
        project has .peterlite/, they are in .peterlite/artifacts/ID/, to write and edit there.
        `data` names variables (tables, arrays, lists, dicts), which are frozen with each version.
        app.py has them as variables. A page has data.NAME after <script src="data.js"></script>,
        a table being a list of rows. Paste no values, and load nothing from other sites.
        """
        return _optional.publish_app(id, data, files, sys._getframe(1))

    def describe(self, obj: object, budget: int = 150) -> str:
        """Describe any object in about `budget` tokens."""
        from ..._workspace.describe import describe

        return describe(obj, budget)

    def help(self, topic: object = None) -> str:
        """The documentation of an object, or of a helper by name. With nothing, every helper."""
        from .lookup import help

        return help(self, topic)

    def search(self, query: str, *, limit: int = 8) -> list[str]:
        """Look up words among the helpers, skills, MCP tools, variables and their columns."""
        from .lookup import search

        return search(self, query, limit)

    def plot(self, figure: object = None) -> Image:
        """Show the model a matplotlib figure (by default the current one) or an image file."""
        from .pictures import plot

        return plot(figure)

    def _skills(self) -> dict[str, Any]:
        """Return the skills that `search` looks through."""
        return {}
