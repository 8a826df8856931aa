"""Layers whose inputs and outputs are points of the hyperboloid.

Each takes x of shape (batch, length, d). A mask is (batch, length), and true at tokens.
"""

from hyper_mt.nn.attention import Attention, CrossAttention, SelfAttention
from hyper_mt.nn.classifier import LorentzClassifier
from hyper_mt.nn.embedding import LorentzEmbedding
from hyper_mt.nn.feed_forward import FeedForward
from hyper_mt.nn.linear import LorentzLinear
from hyper_mt.nn.output import LorentzOutput

__all__ = [
    "Attention",
    "CrossAttention",
    "FeedForward",
    "LorentzClassifier",
    "LorentzEmbedding",
    "LorentzLinear",
    "LorentzOutput",
    "SelfAttention",
]
