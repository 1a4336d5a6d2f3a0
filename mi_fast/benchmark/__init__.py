"""The MultiInstruct benchmark: its tasks and instructions, and how raw downloads become rows.

A reader (`readers/`) turns a dataset's files into entries. A task's function (`tasks/`) turns an entry into a record,
which is a row as it is written to a file. `build.py` runs both.
"""
