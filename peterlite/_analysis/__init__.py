"""Predict what Python, shell or SQL code would read, change and call, without running it.

classify.py and sql.py are the entry points, and paths.py judges the files that code names.

Python is followed as an interpreter would run it, but on stand-ins for objects (values.py). walk.py
steps through the syntax, state.py keeps the variables, and calls.py follows each call, with
special_calls.py for those whose arguments must be read. shell_words.py and commands.py read shell
commands, recipes.py the tasks that those run, and imports.py the modules of their scripts.
"""
