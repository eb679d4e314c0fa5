"""Checkpoints that come with a head for the task."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from knowprobe.errors import Unavailable
from knowprobe.models.encoder import Encoder, inputs_of
from knowprobe.models.model import Model
from knowprobe.models.passages import Passage
from knowprobe.training.heads import Choices, Head, Labels, Logits
from knowprobe.training.learners import encoder_for, read_head
from knowprobe.training.spans import Spans

# LUKE's own, which its tuned heads were trained with.
_ENTITY_MARKERS = ("<ent>", "<ent2>")
_OTHER_TASK = "the checkpoint's head was tuned for another kind of task"
_SAVED_REMEDY = "it was tuned for another task"


def tuned_head(
    model: Model, head: Head, mentions: int, gold: set[str], meanings: Sequence[str] | None = None
) -> tuple[Head, Logits]:
    """The head as the checkpoint orders its labels and marks its mentions, and the way to its logits.

    `meanings` is the task's option `head_labels`, if it has that.
    """
    if not model.head_file:
        return _stock(model, head, mentions, gold, meanings)
    classes, markers, linear = _saved(model.head_file)
    if len(markers) not in (0, mentions) or (classes == Choices.classes) != isinstance(head, Choices):
        raise Unavailable(_OTHER_TASK)
    if isinstance(head, Labels):
        classes = _matched(_meant(classes, meanings, head.classes), head.classes, gold, _SAVED_REMEDY)
        head = replace(head, classes=classes, markers=markers, as_pair=False)
    encoder = encoder_for(model, head, mentions)
    return head, lambda passages: linear(encoder(passages))


def tuned_spans(model: Model) -> Logits:
    """The way to each token's logits as an answer's start and end."""
    if model.head_file:
        classes, _, linear = _saved(model.head_file)
        if classes != Spans.classes:
            raise Unavailable(_OTHER_TASK)
        encoder = Encoder(model, "whole")
        return lambda passages: linear(encoder.states(passages))
    if not type(model.module).__name__.endswith("ForQuestionAnswering"):
        raise Unavailable("the checkpoint has no question-answering head")

    def logits(passages: Sequence[Passage]) -> Tensor:
        output = model.module(**inputs_of(passages, model, model.module))
        return torch.stack([output.start_logits, output.end_logits], dim=2)

    return logits


def _saved(head_file: Path) -> tuple[tuple[str, ...], tuple[str, ...], Callable[[Tensor], Tensor]]:
    """The classes, the markers and the layer that `--save` wrote."""
    classes, markers, weight, bias = read_head(head_file)
    return classes, markers, lambda vectors: functional.linear(vectors.float().cpu(), weight, bias)


def _stock(
    model: Model, head: Head, mentions: int, gold: set[str], meanings: Sequence[str] | None
) -> tuple[Head, Logits]:
    module = model.module
    name = type(module).__name__
    if isinstance(head, Choices):
        if not name.endswith("ForMultipleChoice"):
            raise Unavailable("the checkpoint has no multiple-choice head")
        # Each pair goes in as a question with one choice.
        return (
            head,
            lambda passages: (
                module(
                    **{key: ids[:, None] for key, ids in inputs_of(passages, model, module).items()}
                ).logits
            ),
        )

    entity_head = "ForEntityClassification" if mentions == 1 else "ForEntityPairClassification"
    on_entities = bool(mentions) and name.endswith(entity_head)
    if not (on_entities or name.endswith("ForSequenceClassification")):
        raise Unavailable("the checkpoint has no classification head")
    labels = [module.config.id2label[index] for index in range(module.config.num_labels)]
    remedy = "id2label in config.json has to name the task's classes"
    if meanings is not None:
        remedy += f", or --set head_labels has to list them in the head's order ({', '.join(head.classes)})"
        places = module.config.label2id or {}
        if any(str(places.get(label, place)) != str(place) for place, label in enumerate(labels)):
            raise Unavailable("id2label and label2id in config.json give the labels in different orders")
    head = replace(head, classes=_matched(_meant(labels, meanings, head.classes), head.classes, gold, remedy))
    if on_entities:
        head = replace(head, markers=_ENTITY_MARKERS[:mentions], as_pair=False)
        return head, partial(stock_logits, model)
    return head, lambda passages: stock_logits(model, [replace(it, spans=()) for it in passages])


def stock_logits(model: Model, passages: Sequence[Passage]) -> Tensor:
    """Those of a checkpoint that is one of transformers' classifiers."""
    module = model.module
    # Without a padding id, transformers finds a causal model's last token only in batches of one.
    alone = model.family == "causal" and module.config.pad_token_id is None
    parts = [[passage] for passage in passages] if alone else [passages]
    return torch.cat([module(**inputs_of(part, model, module)).logits for part in parts])


def _meant(labels: Sequence[str], meanings: Sequence[str] | None, classes: Sequence[str]) -> Sequence[str]:
    """The user's names for the head's labels, if any. They cannot overrule a name that is a class."""
    if not meanings:
        return labels
    if len(labels) != len(meanings) or sorted(it.casefold() for it in meanings) != sorted(classes):
        raise Unavailable(
            f"head_labels has to list {', '.join(classes)} once each, in the order of the head's "
            f"{len(labels)} labels ({', '.join(labels[:5])})"
        )
    for label, meaning in zip(labels, meanings, strict=True):
        if label.casefold() in classes and label.casefold() != meaning.casefold():
            raise Unavailable(
                f"head_labels has '{meaning}' for the head's label '{label}'; leave the option out"
            )
    return meanings


def _matched(labels: Sequence[str], classes: Sequence[str], gold: set[str], remedy: str) -> tuple[str, ...]:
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
    raise Unavailable(f"the checkpoint's head {fault}; {remedy}")
