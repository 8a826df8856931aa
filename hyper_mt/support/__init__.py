"""Plumbing that every part uses."""
