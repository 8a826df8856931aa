"""Which of sacreBLEU's tokenizers a text needs."""

TOKENIZERS = ("13a", "none", "intl", "char", "zh")
