"""Turns SQL text into a plan for keeping its result up to date. Pure: it needs neither Spark nor a lake."""
