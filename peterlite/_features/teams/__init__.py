"""Several agents in one call: teams, fan-outs, and sessions run side by side."""

from .agent import Agent as Agent
from .together import parallel as parallel
