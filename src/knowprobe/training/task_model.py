"""Defines `TaskModel`, a model with a head for one task, which is trained and which `--save` writes."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from knowprobe.data.facts import Dataset, Fact
from knowprobe.errors import Unavailable
from knowprobe.models.encoder import Encoder, Pooling, inputs_of, map_passages
from knowprobe.models.library_errors import quiet
from knowprobe.models.loading.checkpoint import HEAD_FILE
from knowprobe.models.model import Model
from knowprobe.models.passages import Passage
from knowprobe.models.weight_names import body_weights
from knowprobe.requests import Answer, Encode
from knowprobe.results.record import settings
from knowprobe.runner.progress import Advance
from knowprobe.runner.runner import Runner

if TYPE_CHECKING:
    from knowprobe.planning.task import Task

OTHER_TASK = "the checkpoint's head was tuned for another kind of task"


@dataclass(frozen=True, slots=True)
class Example:
    """Holds one fact, tokenised for training. A passage is one tokenised input of the model."""

    passages: tuple[Passage, ...]
    target: tuple[int, ...]
    """What the loss needs: the gold classes, the gold option, or the tokens to be generated."""

    @property
    def length(self) -> int:
        return max(len(passage.ids) for passage in self.passages)


@dataclass(frozen=True)
class Workload:
    """Describes what a method is about to ask of a task model. If `trials` is 0, nothing is trained."""

    test: Sequence[Fact]
    training: Sequence[Fact] = ()
    validation: Sequence[Fact] = ()
    epochs: int = 0
    trials: int = 0


class TaskModel(nn.Module, ABC):
    """Wraps a model with a task's head, which it gets when `init_head` or `load_head` is called.

    A subclass takes the options of the kind's `Head` as further keyword arguments.
    """

    def __init__(self, model: Model, dataset: Dataset, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.model, self.dataset, self.options = model, dataset, options
        self.max_length: int = options["max_length"]
        self.markers: tuple[str, ...] = tuple(options.get("markers", ()))

    def check(self, workload: Workload) -> list[str]:
        """Raise `Unavailable` if this model cannot do the work, and return any notes for the user."""
        return []

    def init_head(self) -> None:
        """Add a head with random weights, unless the model's own output layer is the head."""

    def load_head(self) -> None:
        """Take the head that came with the checkpoint, or raise `Unavailable`."""
        raise Unavailable("this kind of task has no head that a checkpoint could bring")

    @abstractmethod
    def examples(self, facts: Sequence[Fact]) -> list[Example | None]:
        """Tokenise the facts. One that does not fit the model gives None."""

    @abstractmethod
    def loss(self, examples: Sequence[Example]) -> Tensor:
        """Return the mean loss of a batch."""

    @abstractmethod
    def predict(
        self, facts: Sequence[Fact], runner: Runner, dtype: torch.dtype = torch.float32
    ) -> list[Answer]:
        """Answer each fact, with matmuls in `dtype`. `runner` stores the progress, so that it can resume."""

    def dtype_for(self, precision: str) -> torch.dtype:
        """Return the fastest `dtype` for `predict` that `--precision` allows, with the decisions of fp32."""
        return torch.float32

    def save(self, folder: Path) -> None:
        """Write the model and its tokenizer to the folder with `save_pretrained`."""
        module, kept = self.model.module, {}
        # An output layer that the checkpoint lacked is random. Saved, it would pass for a trained one.
        if self.model.headless and module.get_output_embeddings() is not None:
            body = body_weights(module, self.model.family)
            kept["state_dict"] = {name: it for name, it in module.state_dict().items() if name in body}
        # Among several processes, transformers would write no weights in any but the main one.
        for part in module.modules():
            vars(part)["should_save_on_this_rank"] = lambda is_main_process: True
        with quiet():
            module.save_pretrained(folder, **kept)
            self.model.tokens.tokenizer.save_pretrained(folder)


class LinearHeadModel(TaskModel):
    """Adds a linear head to the encoder's output, with a logit for each of `classes`."""

    classes: Sequence[str]
    pooling: Pooling = "whole"
    mentions = 0
    """How many mentions each text has."""
    dropout: ClassVar[float] = 0.1
    input_options: ClassVar[tuple[str, ...]] = ()
    """The task's options that `save` records, since the head has to be used with the same values."""
    _has_transformers_head = False

    def __init__(self, *common: Any) -> None:
        super().__init__(*common)
        self.model.check(Encode(""))

    def init_head(self) -> None:
        self.encoder = Encoder(self.model, self.pooling)
        sample = Passage(tuple(self.model.sample.tolist()), ((1, 2),) * self.mentions)
        linear = nn.Linear(map_passages(self.model, self.encoder, [sample]).shape[1], len(self.classes))
        nn.init.normal_(linear.weight, std=0.02)
        nn.init.zeros_(linear.bias)
        self.linear = linear.to(self.model.device)

    def load_head(self) -> None:
        if not self.model.head_file:
            self.adopt_stock_head()
            self._has_transformers_head = True
            return
        with safe_open(self.model.head_file, "pt") as saved:
            classes, markers = (tuple(json.loads(saved.metadata()[key])) for key in ("classes", "markers"))
            rows = self.adopt_saved_head(classes, markers)
            tuned_with = json.loads(saved.metadata().get("options", "{}"))
            if other := {name: it for name, it in tuned_with.items() if self.options.get(name, it) != it}:
                wanted = " ".join(f"--set {it}" for it in settings(other))
                raise Unavailable(f"the checkpoint was tuned on other inputs; add {wanted}")
            self.init_head()
            self.linear.load_state_dict({name: saved.get_tensor(name)[rows] for name in ("weight", "bias")})

    def adopt_saved_head(self, classes: tuple[str, ...], markers: tuple[str, ...]) -> list[int]:
        """Check the classes and markers that `--save` wrote, and return the head's row for each class."""
        if classes != tuple(self.classes):
            raise Unavailable(OTHER_TASK)
        return list(range(len(classes)))

    def adopt_stock_head(self) -> None:
        """Check that the checkpoint is a transformers class such as `BertForSequenceClassification`."""
        raise Unavailable("the checkpoint has no head for this task, as one from --save has")

    def stock_logits(self, passages: Sequence[Passage]) -> Tensor:
        """Return the logits [passage, class] of a checkpoint that is one of transformers' task classes."""
        module = self.model.module
        # Without a padding id, transformers finds a causal model's last token only in batches of one.
        alone = self.model.family == "causal" and module.config.pad_token_id is None
        batches = [[passage] for passage in passages] if alone else [passages]
        return torch.cat([module(**inputs_of(batch, self.model, module)).logits for batch in batches])

    def features(self, passages: Sequence[Passage]) -> Tensor:
        """Return the input of the linear layer, [passage, feature]."""
        vectors: Tensor = self.encoder(passages)
        return vectors

    def forward(self, passages: Sequence[Passage]) -> Tensor:
        """Return the logits in fp32, [passage, class]."""
        if self._has_transformers_head:
            return self.stock_logits(passages).float()
        features = self.features(passages).to(self.linear.weight)
        logits: Tensor = self.linear(nn.functional.dropout(features, self.dropout, self.training))
        return logits.float()

    def save(self, folder: Path) -> None:
        super().save(folder)
        described = {"classes": json.dumps(self.classes), "markers": json.dumps(self.markers)}
        if recorded := {name: self.options[name] for name in self.input_options if name in self.options}:
            described["options"] = json.dumps(recorded)
        save_file(self.linear.state_dict(), folder / HEAD_FILE, described)

    def map_in_blocks(
        self,
        function: Callable[[Sequence[Passage]], Tensor],
        passages: Sequence[Passage],
        runner: Runner,
        dtype: torch.dtype,
    ) -> Tensor:
        """Return the function's vector for each passage. The runner shares out and stores blocks of them."""
        distinct = sorted(dict.fromkeys(passages), key=lambda passage: len(passage.ids))
        if not distinct:
            return torch.empty(0)

        def compute(block: slice, advance: Advance) -> np.ndarray:
            return map_passages(self.model, function, distinct[block], advance, dtype).numpy()

        lengths = np.array([len(passage.ids) for passage in distinct])
        vectors = np.concatenate(list(runner.map_blocks("logits", lengths, self.model.chunk_tokens, compute)))
        row_of = {passage: row for row, passage in enumerate(distinct)}
        return torch.from_numpy(vectors[[row_of[passage] for passage in passages]])


def task_model_for(task: "Task", model: Model) -> TaskModel:
    """Wrap the model in the `TaskModel` that the task's kind names. The result has no head yet."""
    head, options = task.kind.head(task.dataset), {**task.protocol.options, **task.method.model_dump()}
    found: TaskModel = resolve_name(head.model_class)(model, task.dataset, options, **head.options)
    return found
