"""From a run's checkpoint to translations."""
