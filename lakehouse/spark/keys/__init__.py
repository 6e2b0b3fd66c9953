"""Picks a frame's rows by key."""
