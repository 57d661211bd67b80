"""Moves the records of a session folder to the sender, and saves what is acknowledged."""
