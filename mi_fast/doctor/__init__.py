"""Checks this installation on this machine."""
