"""Pages and small apps that an agent makes: frozen with their data, and served on loopback."""

from .listing import artifacts as artifacts
