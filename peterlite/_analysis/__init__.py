"""What a piece of Python, shell or SQL would read, change and call. Runs nothing.

python.py, shell.py and sql.py are the ways in; paths.py judges the files that any of them names.
Python is followed as an interpreter would run it, but on stand-ins for objects (values.py, made
from real ones by live.py). walk.py and statements.py step through the syntax, state.py keeps the
variables, and access.py and calls.py say what each step does. A call goes on to functions.py if it
is the user's own, and to known.py if it is in the tables (the .txt files).
"""
