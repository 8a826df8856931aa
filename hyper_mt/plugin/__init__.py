"""The only code that imports fairseq. Importing it registers our parts there."""

from hyper_mt.plugin import criterion, model, optimizer, patches, schedule

__all__ = ["criterion", "model", "optimizer", "patches", "schedule"]
