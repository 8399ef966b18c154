"""Several agents in one call: teams, fan-outs, and sessions run side by side."""

from .plan import Agent as Agent
from .plan import parallel as parallel
