"""A subscription's program: where it is, whether it will do, and the environment it gets."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..._core.cancel import Cancel
from ..._core.errors import ConfigError
from ..._system import secrets
from ..command import Printed, quoted, run
from ..known import SignInStatus

_new_enough: set[tuple[str, float]] = set()  # paths, each with the time it last changed


class Program(NamedTuple):
    """A subscription's program: how to find and check it, and the environment that it gets.

    `billing`, `dropped` and `kept` are patterns for whole names of variables.
    """

    route: str
    command: str
    package: str
    oldest: str
    login: str
    billing: str  # would move the cost from the plan to an API account
    dropped: str  # belong to a run of the same program that we may be inside
    kept: str  # needed, even if they hold a secret or look dropped
    added: Mapping[str, str]

    def installed(self) -> bool:
        """Tell whether the program is on PATH."""
        return shutil.which(self.command) is not None

    def find(self, cancel: Cancel | None = None) -> str:
        """Return its path, or raise a ConfigError that says how to get a usable version."""
        install = f"npm install -g {self.package}@latest"
        found = shutil.which(self.command)
        if found is None:
            raise ConfigError(
                f"{self.route} needs the {self.command} program, which is not on PATH. "
                f"Install it ({install}), then sign in ({self.login})."
            )
        path = os.path.abspath(found)
        if path.lower().endswith((".cmd", ".bat")):
            raise ConfigError(
                f"{path} is a batch file, whose arguments a shell would read. "
                f"Put the folder of {self.command}.exe first on PATH."
            )
        build = (path, os.stat(path).st_mtime)
        if build not in _new_enough:
            printed = self.run([path, "--version"], cancel)
            version = re.search(r"\d+\.\d+\.\d+", printed.stdout)
            if version is None:
                said = quoted(printed.stdout + printed.stderr)
                raise ConfigError(f"{path} does not run. Install it again ({install}). {said}")
            if _numbers(version[0]) < _numbers(self.oldest):
                raise ConfigError(
                    f"{self.command} {version[0]} is too old: {self.route} needs {self.oldest} "
                    f"or later. Update it ({install})."
                )
            _new_enough.add(build)
        return path

    def run(self, argv: list[str], cancel: Cancel | None = None) -> Printed:
        """Run a short command outside the project, whose settings for it must not apply."""
        what = f"`{' '.join(argv)}`"
        return run(what, argv, cancel or Cancel(), env=self.environment(), cwd=os.sep)

    def status(self, sign_in: Callable[[str], SignInStatus]) -> SignInStatus:
        """Return what `sign_in` says, given the program's path, or else what is wrong."""
        try:
            return sign_in(self.find()) if self.installed() else SignInStatus("not installed")
        except ConfigError as error:
            return SignInStatus(str(error))

    def billing_variables(self) -> list[str]:
        """List the variables that are set and would bill an API account."""
        return [name for name in os.environ if re.fullmatch(self.billing, name)]

    def environment(self) -> dict[str, str]:
        """Return its environment, without billing variables or others' secrets."""
        safe = secrets.clean_environment()
        ours = {
            name: value
            for name, value in os.environ.items()
            if re.fullmatch(f"{self.kept}|(?i:(https?|all)_proxy)", name)
            or (name in safe and not re.fullmatch(f"{self.billing}|{self.dropped}", name))
        }
        return {**ours, **self.added}

    def signed_out(self) -> ConfigError:
        """Return the error for a program that is not signed in."""
        return ConfigError(f"{self.command} is not signed in. Run `{self.login}` in a terminal.")

    def off_plan(self, how: str, instead: str) -> ConfigError:
        """Return the error for a program that would bill something other than a plan."""
        return ConfigError(
            f"{self.command} is set up to bill {how}, not a plan, so nothing was sent. Sign in "
            f"with your plan (`{self.login}`), or choose API billing with model={instead!r}."
        )


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
