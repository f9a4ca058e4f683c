"""Heddle against its peers. bench/race.py is the command."""
