"""Knowledge-graph completion with HyboNet's link predictor. It does not need fairseq."""
