"""Pages and small apps that an agent makes: frozen with their data, and served on loopback."""

from .publishing import artifacts as artifacts
