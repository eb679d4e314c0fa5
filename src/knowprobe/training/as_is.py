"""Checkpoints that come with a head for the task."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from knowprobe.errors import Unavailable
from knowprobe.models.encoder import Encoder, inputs_of
from knowprobe.models.model import Model
from knowprobe.models.passages import Passage
from knowprobe.training.heads import Choices, Head, Labels

Logits = Callable[[Sequence[Passage]], Tensor]

# LUKE's own, which its tuned heads were trained with.
_ENTITY_MARKERS = ("<ent>", "<ent2>")


def tuned_head(model: Model, head: Head, mentions: int, gold: set[str]) -> tuple[Head, Logits]:
    """The head as the checkpoint orders its labels and marks its mentions, and the way to its logits."""
    return _saved(model, head, mentions, gold) if model.head_file else _stock(model, head, mentions, gold)


def _saved(model: Model, head: Head, mentions: int, gold: set[str]) -> tuple[Head, Logits]:
    """One that `--save` wrote."""
    with safe_open(model.head_file, "pt") as file:
        classes, markers = (tuple(json.loads(file.metadata()[key])) for key in ("classes", "markers"))
        weight, bias = file.get_tensor("weight"), file.get_tensor("bias")
    if len(markers) not in (0, mentions) or (classes == Choices.classes) != isinstance(head, Choices):
        raise Unavailable("the checkpoint's head was tuned for another kind of task")
    if isinstance(head, Labels):
        head = replace(head, classes=_matched(classes, head.classes, gold), markers=markers)
    encoder = Encoder(model, "markers" if isinstance(head, Labels) else "whole")
    return head, lambda passages: functional.linear(encoder(passages).float().cpu(), weight, bias)


def _stock(model: Model, head: Head, mentions: int, gold: set[str]) -> tuple[Head, Logits]:
    module, pad = model.module, model.tokens.pad
    name = type(module).__name__
    if isinstance(head, Choices):
        if not name.endswith("ForMultipleChoice"):
            raise Unavailable("the checkpoint has no multiple-choice head")
        # Each pair goes in as a question with one choice.
        return (
            head,
            lambda passages: (
                module(**{key: ids[:, None] for key, ids in inputs_of(passages, module, pad).items()}).logits
            ),
        )

    entity_head = "ForEntityClassification" if mentions == 1 else "ForEntityPairClassification"
    if not name.endswith(("ForSequenceClassification", entity_head)):
        raise Unavailable("the checkpoint has no classification head")
    labels = [module.config.id2label[index] for index in range(module.config.num_labels)]
    head = replace(head, classes=_matched(labels, head.classes, gold))
    if name.endswith(entity_head):
        head = replace(head, markers=_ENTITY_MARKERS[:mentions])

    def logits(passages: Sequence[Passage]) -> Any:
        if not name.endswith(entity_head):
            passages = [replace(passage, spans=()) for passage in passages]
        # Without a padding id, transformers finds a causal model's last token only in batches of one.
        size = 1 if model.family == "causal" and module.config.pad_token_id is None else len(passages)
        parts = [passages[start : start + size] for start in range(0, len(passages), size)]
        return torch.cat([module(**inputs_of(part, module, pad)).logits for part in parts])

    return head, logits


def _matched(labels: Sequence[str], classes: Sequence[str], gold: set[str]) -> tuple[str, ...]:
    """The head's labels as the task spells them. They are classes or, as in FIGER, their parents."""
    known = [*classes, *(name.rpartition("/")[0] for name in classes if name.startswith("/"))]
    spelling = {name.casefold(): name for name in known}
    matched = tuple(spelling.get(label.casefold(), label) for label in labels)
    if strange := [label for label in matched if label not in known]:
        fault = f"has the label '{strange[0]}', which the task lacks"
    elif lacking := sorted(gold - set(matched)):
        fault = f"lacks the task's label '{lacking[0]}'"
    else:
        return matched
    raise Unavailable(
        f"the checkpoint's head {fault}; id2label in config.json has to name the task's classes"
    )
