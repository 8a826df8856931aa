"""Learning one sentencepiece BPE for both languages, whose ids are those of fairseq."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import sentencepiece

from hyper_mt.data.corpus import MAX_CHARACTERS
from hyper_mt.data.dictionary import BOS, EOS, PAD, SPECIAL_IDS, SPECIAL_SYMBOLS, UNK, Dictionary
from hyper_mt.data.subwords import load_sentencepiece
from hyper_mt.errors import UserError

MAX_VOCAB_SIZE = 1_000_000
# Any character that has no subword is spelt in these.
BYTES = 256


def learn_subwords(sentences: Iterable[str], vocab_size: int, path: Path) -> Dictionary:
    """Write the model, and return its dictionary with no counts yet.

    The bytes come on top of `vocab_size`, as far as the corpus yields that many subwords.
    """
    model = io.BytesIO()
    # sentencepiece would cut its own symbols out of the text, so they get names that no text has.
    names: Any = {f"{kind}_piece": f"<{kind}\t>" for kind in ("bos", "pad", "eos", "unk")}
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size + BYTES,
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            character_coverage=1.0,
            byte_fallback=True,
            split_digits=True,
            max_sentence_length=4 * MAX_CHARACTERS,
            bos_id=BOS,
            pad_id=PAD,
            eos_id=EOS,
            unk_id=UNK,
            minloglevel=2,
            **names,
        )
    except RuntimeError as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"--vocab-size {vocab_size} is too small: the characters alone need "
                f"{int(needed[1]) - BYTES}"
            ) from None
        raise
    path.write_bytes(model.getvalue())
    learned = load_sentencepiece(path)
    if len(learned) < vocab_size:
        raise UserError(
            f"--vocab-size {vocab_size} is too large for this corpus: at most {len(learned)} fits"
        )
    pieces = learned.id_to_piece(list(range(SPECIAL_IDS, len(learned))))
    return Dictionary([*SPECIAL_SYMBOLS, *pieces], [0] * len(learned))
