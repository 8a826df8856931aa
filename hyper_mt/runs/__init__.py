"""Recipes, run folders and the checkpoints in them."""
