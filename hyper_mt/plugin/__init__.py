"""The only code that imports fairseq. Importing it registers our parts there."""

import logging

# Importing fairseq turns on debug logging in a program that has no handler. Where that has
# happened already, these would log megabytes for each kernel that is compiled.
for _library in "numba", "filelock":
    logging.getLogger(_library).setLevel(logging.INFO)
logging.root.addHandler(_placeholder := logging.NullHandler())
try:
    from hyper_mt.plugin import criterion, language_model, model, optimizer, patches, schedule
finally:
    logging.root.removeHandler(_placeholder)

__all__ = ["criterion", "language_model", "model", "optimizer", "patches", "schedule"]
