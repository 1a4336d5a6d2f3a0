"""The MultiInstruct benchmark: its tasks and instructions, and how raw downloads become rows."""
