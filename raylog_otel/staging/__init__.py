"""Turns what --session-dir names into ordinary session folders for the readers."""
