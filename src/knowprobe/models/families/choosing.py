"""Sets a model's family up with the special tokens that it is asked with."""

from typing import Any

from knowprobe.engine.network import Family
from knowprobe.errors import KnowprobeError
from knowprobe.models.families.causal import Causal
from knowprobe.models.families.masked import Masked
from knowprobe.models.families.prompting import Prompting
from knowprobe.models.families.seq2seq import Seq2Seq
from knowprobe.models.marks import Marks
from knowprobe.models.tokens import Tokens


def prompting_for(module: Any, tokenizer: Any, family: Family, marks: Marks) -> tuple[Tokens, Prompting]:
    if family == "masked":
        if tokenizer.mask_token_id is None:
            raise KnowprobeError("This is a masked model, but its tokenizer has no mask token.")
        tokens = Tokens(tokenizer, tokenizer.mask_token, marks)
        return tokens, Masked(tokens, tokenizer.mask_token_id)

    if family == "causal":
        tokens = Tokens(tokenizer, None, marks)
        # A chat model's end token closes a turn. Its config names the one that separates documents.
        named = getattr(module.config.get_text_config(), "bos_token_id", None)
        separator = named if named in tokens.special_ids else None
        start = _first(tokenizer.bos_token_id, separator, tokenizer.eos_token_id, tokenizer.unk_token_id)
        if start is None and not tokens.opening:
            raise KnowprobeError(
                "The tokenizer has no start or end token to put before a sentence. Set its bos_token."
            )
        return tokens, Causal(tokens, tokens.opening or [start or 0])

    start = _first(
        *(
            getattr(config, "decoder_start_token_id", None)
            for config in (module.config, getattr(module, "generation_config", None))
        )
    )
    if start is None:
        raise KnowprobeError("This is a seq2seq model, but its config.json has no decoder_start_token_id.")
    vocabulary = tokenizer.get_vocab()
    # mT5 has its sentinels among the ordinary pieces, with a leading space.
    names = [
        name
        for index in range(100)
        for name in (f"<extra_id_{index}>", f"▁<extra_id_{index}>")
        if name in vocabulary
    ]
    if "▁<extra_id_0>" in names:
        names = [name for name in names if name.startswith("▁")]
    tokens = Tokens(tokenizer, names[0] if names else tokenizer.mask_token, marks)
    return tokens, Seq2Seq(
        tokens, start, tuple(vocabulary[name] for name in names), None if names else tokenizer.mask_token_id
    )


def _first(*ids: int | None) -> int | None:
    return next((token for token in ids if token is not None), None)
