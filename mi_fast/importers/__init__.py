"""Labelled pictures as other tools leave them, written out as a folder of rows with a held-out split."""
