"""Standing agents: a hub of actors and grants, a manager, and the bundled assistant."""

from .org import Org as Org
