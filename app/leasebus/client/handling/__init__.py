"""Calling one handler: its arguments, its thread, and what it may raise."""
