"""Learning one sentencepiece BPE for both languages, whose ids are those of fairseq."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

import sentencepiece

from hyper_mt.data.dictionary import BOS, EOS, PAD, SPECIAL_IDS, SPECIAL_SYMBOLS, UNK, Dictionary
from hyper_mt.data.subwords import load_sentencepiece
from hyper_mt.errors import UserError

MAX_VOCAB_SIZE = 1_000_000


def learn_subwords(sentences: Iterable[str], vocab_size: int, path: Path) -> Dictionary:
    """Write the model, and return its dictionary with no counts yet."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            character_coverage=1.0,
            max_sentence_length=1 << 14,
            bos_id=BOS,
            pad_id=PAD,
            eos_id=EOS,
            unk_id=UNK,
            minloglevel=2,
        )
    except RuntimeError as error:
        if fits := re.search(r"value <= (\d+)", str(error)):
            raise UserError(
                f"--vocab-size {vocab_size} is too large for this corpus: at most {fits[1]} fits"
            ) from None
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"--vocab-size {vocab_size} is too small: the characters alone need {needed[1]}"
            ) from None
        raise
    path.write_bytes(model.getvalue())
    learned = load_sentencepiece(path)
    pieces = learned.id_to_piece(list(range(SPECIAL_IDS, len(learned))))
    return Dictionary([*SPECIAL_SYMBOLS, *pieces], [0] * len(learned))
