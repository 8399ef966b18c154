"""IPython and Jupyter: the magics, and the person in front of a kernel."""
