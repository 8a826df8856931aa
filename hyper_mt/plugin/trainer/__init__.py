"""What a run that uses the plugin adds to fairseq's trainer."""
