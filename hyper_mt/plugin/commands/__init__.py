"""The parts of `hyper-mt` commands that need fairseq."""
