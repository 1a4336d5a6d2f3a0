"""Commands: each parses its arguments and delegates."""
