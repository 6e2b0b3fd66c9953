"""Tells rows and plans apart."""
