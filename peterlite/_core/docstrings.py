"""Split a docstring into what the function does and what each parameter means."""

from __future__ import annotations

import re
import textwrap

_HEADINGS = "Args|Arguments|Parameters|Keyword Args|Keyword Arguments"
_GOOGLE = re.compile(rf"^(?:{_HEADINGS}):[ ]*\n((?:(?:[ ]+.*)?(?:\n|\Z))+)", re.MULTILINE)
_NUMPY = re.compile(r"^Parameters[ ]*\n-+\n((?:(?!\w[\w ]*\n-+$).*(?:\n|\Z))+)", re.MULTILINE)
_SPHINX = re.compile(r"^:param (?:[^:\n]* )?(\w+):(.*(?:\n[ ]+.*)*)\n?", re.MULTILINE)
_GOOGLE_ENTRY = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n[ ]+.*)*)", re.MULTILINE)
_NUMPY_ENTRY = re.compile(r"^(\w+).*((?:\n[ ]+.*)+)", re.MULTILINE)


def parse(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the summary and the parameters' meanings, from Google, NumPy or Sphinx style."""
    entries = _SPHINX.findall(docstring)
    docstring = _SPHINX.sub("", docstring)
    for section, entry in ((_GOOGLE, _GOOGLE_ENTRY), (_NUMPY, _NUMPY_ENTRY)):
        for body in section.findall(docstring):
            entries += entry.findall(textwrap.dedent(body))
        docstring = section.sub("", docstring)
    return docstring.strip(), {name: " ".join(text.split()) for name, text in entries}
