"""The public names and signatures, as `interface.txt` pins them. They may only grow.

After adding to them, write the output of this file, run as a script, to `interface.txt`.
"""

import inspect
from pathlib import Path

import peterlite


def signature(function):
    """Each parameter's name, kind and plain default; no annotation."""
    try:
        whole = inspect.signature(function)
    except ValueError:  # an exception class with Python's own constructor
        return ""
    parameters = [
        p.replace(annotation=p.empty, default=_plain(p.default))
        for p in whole.parameters.values()
        if p.name not in ("self", "misspelled") and not p.name.startswith("_")
    ]
    return str(inspect.Signature(parameters, __validate_parameters__=False)).replace(
        "Ellipsis", "..."
    )


def _plain(default):
    is_plain = isinstance(default, int | float | str | None) or default == ()
    return default if default is inspect.Parameter.empty or is_plain else ...


def interface():
    for name in peterlite.__all__:
        thing = getattr(peterlite, name)
        kind = thing if isinstance(thing, type) else type(thing)
        is_made_by_us = name in ("Session", "Harness", "Decision", "Decisions", "Model")
        yield name + ("" if is_made_by_us else signature(thing))
        for base in kind.__bases__ if thing is kind and issubclass(kind, BaseException) else ():
            yield f"{name} < {base.__name__}"
        ours = [base for base in kind.__mro__ if base.__module__.startswith("peterlite")]
        members = {member for base in ours for member in vars(base) if member[0] != "_"}
        members -= {*dir(kind.__base__)} if issubclass(kind, BaseException) else set()
        members -= {*getattr(kind, "__dataclass_fields__", ())}  # its signature has those
        for member in sorted(members) if name != "peter" else ():
            found = inspect.getattr_static(kind, member)
            is_method = inspect.isfunction(getattr(found, "__func__", found))
            yield f"{name}.{member}" + (signature(getattr(kind, member)) if is_method else "")


def test_the_interface_is_as_pinned():
    assert list(interface()) == Path(__file__).with_name("interface.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*interface(), sep="\n")
