"""Runs the models that were trained on one form of input, such as COMET's triples or RAG's passages.

Such a model's `Layout` turns a fact's request into one whose prompt lists the input's parts. The model then
builds its own tensors from those, and runs its module's plain `forward` and `generate`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from transformers import GenerationConfig
from transformers.modeling_outputs import BaseModelOutput

from knowprobe import ties
from knowprobe.data.facts import Fact
from knowprobe.engine.batches import Batcher, token_budget
from knowprobe.engine.decoding import generation_tokens
from knowprobe.engine.forward import Forward
from knowprobe.engine.positions import Ints, lengths_of
from knowprobe.engine.rescoring import Precision
from knowprobe.errors import Unavailable
from knowprobe.knowledge.injector import AnyRequest
from knowprobe.models.encoder import padded
from knowprobe.models.families.prompting import check_finite, estimate_tokens
from knowprobe.models.model import Model, PreparedJob
from knowprobe.requests import (
    LINE_TOKENS,
    TOO_LONG,
    Answer,
    Generate,
    Generated,
    Request,
    Score,
    Scored,
    Skipped,
)

Ids = tuple[int, ...]
# A source is one tokenised input, in whatever form the model needs.
Source = TypeVar("Source")

# This Unicode noncharacter stands before each part of a prompt that has been laid out.
_PART = "\ufde0"
# Cross-entropy leaves out the tokens with this label.
_IGNORED = -100


def laid_out(request: AnyRequest, fact: Fact, *parts: str) -> AnyRequest:
    """Returns a `Score` or `Generate` with these parts as its prompt, or refuses one with shots or a chat."""
    if fact.shots:
        raise Unavailable("the model's input has no room for solved examples")
    if getattr(request, "chat", False) and getattr(request, "fallback", None) is None:
        raise Unavailable("the model takes no chat, no system prompt and no --set thinking")
    prompt = "".join(_PART + part.replace(_PART, "") for part in parts)
    if isinstance(request, Score):
        return cast(AnyRequest, Score(prompt, request.options, per_character=request.per_character))
    assert isinstance(request, Generate)
    return cast(AnyRequest, Generate(prompt, "", request.most_tokens, request.beams))


def parts_of(request: Request) -> list[str]:
    """Returns the parts of a request that has been laid out. Any other request has none."""
    return request.prompt.split(_PART)[1:] if request.prompt.startswith(_PART) else []


@dataclass(eq=False)
class OwnInputModel(Model, Generic[Source]):
    """Answers the `Score` and `Generate` requests that its layout has rewritten.

    A subclass implements `source`, `width`, `shown`, `target`, `log_likelihoods` and `write`.
    """

    limits: ClassVar[str]
    """This sentence says what the model can do. It is the reason for refusing any other request."""
    padding: ClassVar[float] = 0
    """A source may be narrower than the widest of its batch by this share."""

    def source(self, parts: Sequence[str]) -> Source | Skipped:
        """Tokenises the parts of a prompt, or says why the model cannot read them."""
        raise NotImplementedError

    def width(self, source: Source) -> int:
        """Returns how many tokens the model runs for a source, which decides the size of its batch."""
        raise NotImplementedError

    def room(self, source: Source) -> int:
        """Returns how many tokens may follow a source."""
        return self.context - 2

    def shown(self, parts: Sequence[str]) -> str:
        """Returns the input as a person reads it."""
        raise NotImplementedError

    def target(self, text: str) -> Ids:
        """Tokenises an answer, with the token that ends it."""
        raise NotImplementedError

    def log_likelihoods(self, sources: Sequence[Source], targets: Sequence[Ids]) -> Tensor:
        """Returns the log-probability of each target given its source, [row]."""
        raise NotImplementedError

    def write(self, sources: Sequence[Source], settings: GenerationConfig) -> Tensor:
        """Returns the ids that are generated after each source, [row, token]."""
        raise NotImplementedError

    @property
    def end(self) -> int:
        """This is the id of the token that ends an answer."""
        return int(self.tokenizer.eos_token_id)

    def ids_of(self, *texts: str) -> list[Ids]:
        """Tokenises texts without special tokens."""
        ids = self.tokens.encode(texts).ids
        return [tuple(row[:length].tolist()) for row, length in zip(ids, lengths_of(ids), strict=True)]

    @property
    def _takes_free_text(self) -> bool:
        return not (self.injector.layout and self.injector.layout.is_required)

    def check(self, request: Request) -> None:
        if self.headless:
            raise Unavailable(self.headless)
        if not parts_of(request):
            if not self._takes_free_text:
                raise Unavailable(self.limits)
            super().check(request)

    def text_of(self, request: Request) -> str:
        return self.shown(parts) if (parts := parts_of(request)) else super().text_of(request)

    def cost(self, request: Request) -> float:
        if not parts_of(request):
            return super().cost(request) if self._takes_free_text else 0
        rows = len(request.options) if isinstance(request, Score) else getattr(request, "beams", 1)
        return rows * self.tokens_per_answer(request) / self.chunk_tokens

    def tokens_per_answer(self, request: Request) -> float:
        """Estimates from the prompt's length how many tokens are run for one option or beam."""
        return estimate_tokens(request.prompt) + LINE_TOKENS

    def precision(self, name: str, cost: float) -> Precision:
        """Returns fp32 for `auto`, since these passes do not measure the errors of 16 bits."""
        return super().precision(name, 0)

    def prepare(self, requests: Iterable[Request]) -> PreparedJob:
        distinct = list(dict.fromkeys(requests))
        free = [it for it in distinct if not parts_of(it)]
        ordinary = super().prepare(free) if free and self._takes_free_text else None
        sources = {it: self.source(parts) for it in distinct if (parts := parts_of(it))}
        skipped: dict[Request, Answer] = dict.fromkeys(free, Skipped(self.limits))
        skipped |= {request: it for request, it in sources.items() if isinstance(it, Skipped)}
        asked = {request: it for request, it in sources.items() if not isinstance(it, Skipped)}

        @torch.inference_mode()
        def run(
            precision: Precision, advance: Callable[[float], None]
        ) -> tuple[dict[Request, Answer], Precision]:
            answers = skipped | (ordinary(precision, advance)[0] if ordinary else {})
            scores = {request: it for request, it in asked.items() if isinstance(request, Score)}
            texts = {request: it for request, it in asked.items() if isinstance(request, Generate)}
            with self._computing_in(precision.dtype):
                answers.update(self._score(scores, advance).items())
                answers.update(self._generate(texts, advance).items())
            return answers, precision

        return run

    @cached_property
    def _forward(self) -> Forward:
        return Forward(self.module, quantised=self.quantised)

    def _computing_in(self, dtype: torch.dtype) -> AbstractContextManager[object]:
        return self._forward.mixed_precision(dtype)

    def _run_batches(
        self, sources: Sequence[Source], work: Callable[[Ints], None], tokens: int, extra: int
    ) -> None:
        widths = np.array([self.width(source) for source in sources], np.int64)
        batcher = Batcher.of(tokens, self.batch_size)
        batcher.run(widths, work, padding=self.padding, extra=extra)

    def _score(self, asked: dict[Score, Source], advance: Callable[[float], None]) -> dict[Score, Answer]:
        targets = {text: self.target(text) for text in {text for it in asked for text in it.options}}
        fitting = {
            request: source
            for request, source in asked.items()
            if all(len(targets[text]) <= self.room(source) for text in request.options)
        }
        # Options with the same tokens are run once, so that they tie exactly.
        pairs = list(
            dict.fromkeys((it, targets[text]) for request, it in fitting.items() for text in request.options)
        )
        values = np.zeros(len(pairs))

        def work(rows: Ints) -> None:
            values[rows] = (
                self.log_likelihoods(*zip(*(pairs[row] for row in rows), strict=True)).cpu().numpy()
            )
            advance(len(rows) / len(pairs))

        # A position's logits take the memory of several tokens.
        extra = 4 * max((len(it) for _, it in pairs), default=0)
        self._run_batches([it for it, _ in pairs], work, 4 * token_budget(self.device), extra)
        check_finite(values)
        value_of = dict(zip(pairs, values, strict=True))
        answers: dict[Score, Answer] = dict.fromkeys(asked, TOO_LONG)
        for request, source in fitting.items():
            own = [targets[text] for text in request.options]
            answers[request] = self._scored(request, own, np.array([value_of[source, it] for it in own]))
        return answers

    def _scored(self, request: Score, targets: Sequence[Ids], scores: NDArray[np.float64]) -> Scored:
        is_unknown = np.array([len(it) == 1 or self.tokens.unknown in it[:-1] for it in targets])

        def best(values: NDArray[np.float64]) -> int | None:
            values = np.where(is_unknown, -np.inf, values)
            return None if is_unknown.all() else ties.best(values, request.prompt, request.options)

        top, options = best(scores), request.options
        same = [] if top is None else [at for at, it in enumerate(targets) if it == targets[top]]
        return Scored(
            scores,
            tuple(np.flatnonzero(is_unknown).tolist()),
            top,
            best(scores / [max(1, len(it)) for it in options]) if request.per_character else None,
            tuple(at for at in same if options.index(options[at]) == at),
        )

    def _generate(
        self, asked: dict[Generate, Source], advance: Callable[[float], None]
    ) -> dict[Generate, Answer]:
        answers: dict[Generate, Answer] = dict.fromkeys(asked, TOO_LONG)
        alike: dict[tuple[int, int], list[Generate]] = defaultdict(list)
        for request, source in asked.items():
            if (limit := min(request.most_tokens or LINE_TOKENS, self.room(source))) > 0:
                alike[limit, request.beams].append(request)

        def generate(requests: list[Generate], settings: GenerationConfig) -> None:
            def work(rows: Ints) -> None:
                written = self.write([asked[requests[row]] for row in rows], settings).tolist()
                answers.update(zip((requests[row] for row in rows), map(self._reply, written), strict=True))
                advance(len(rows) / len(asked))

            # A checkpoint's own settings for sampling and penalties would make its score incomparable.
            stored, self.module.generation_config = self.module.generation_config, settings
            try:
                extra = settings.max_new_tokens * settings.num_beams
                sources = [asked[request] for request in requests]
                self._run_batches(sources, work, generation_tokens(self.device), extra)
            finally:
                self.module.generation_config = stored

        for (limit, beams), requests in alike.items():
            ends = {"eos_token_id": self.end, "pad_token_id": self.tokens.pad}
            generate(
                requests, GenerationConfig(do_sample=False, num_beams=beams, max_new_tokens=limit, **ends)
            )
        return answers

    def _reply(self, ids: list[int]) -> Generated:
        kept = ids[: ids.index(self.end)] if self.end in ids else ids
        text = self.tokenizer.decode(kept, skip_special_tokens=True).strip()
        return Generated(text.partition("\n")[0].strip(), truncated=self.end not in ids)


@dataclass(eq=False)
class TokenInputModel(OwnInputModel[Ids]):
    """An `OwnInputModel` whose source is a row of token ids. A seq2seq decoder starts from `<s>`."""

    reply_start: ClassVar[int] = 1
    """A seq2seq decoder reads `<s>` this many times before it generates."""

    def width(self, source: Ids) -> int:
        return len(source)

    def room(self, source: Ids) -> int:
        return self.context - (len(source) if self.family == "causal" else self.reply_start)

    def encoded(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a seq2seq encoder's states, [row, token, feature], and their attention mask."""
        return self.module.get_encoder()(input_ids=ids)[0], torch.ones_like(ids)

    def log_likelihoods(self, sources: Sequence[Ids], targets: Sequence[Ids]) -> Tensor:
        if self.family == "causal":
            rows = [source + target[:-1] for source, target in zip(sources, targets, strict=True)]
            ids = padded(rows, self.tokens.pad, self.device)
            logits = self.module(input_ids=ids, logits_to_keep=max(map(len, targets)), use_cache=False).logits
        else:
            rows = [(self.tokenizer.bos_token_id, *target[:-1]) for target in targets]
            ids = padded(rows, self.tokens.pad, self.device)
            logits = self.module(
                **self._encoder_inputs(sources), decoder_input_ids=ids, use_cache=False
            ).logits
        return token_log_probabilities(logits, targets).sum(dim=1)

    def write(self, sources: Sequence[Ids], settings: GenerationConfig) -> Tensor:
        if self.family == "causal":
            start = torch.tensor(sources, device=self.device)
            inputs: dict[str, Any] = {"input_ids": start, "attention_mask": torch.ones_like(start)}
        else:
            settings.decoder_start_token_id = self.tokenizer.bos_token_id
            start = torch.full(
                (len(sources), self.reply_start), self.tokenizer.bos_token_id, device=self.device
            )
            inputs = self._encoder_inputs(sources) | {"decoder_input_ids": start}
        written: Tensor = self.module.generate(**inputs, logits_processor=[finite_scores])
        return written[:, start.shape[1] :]

    def _encoder_inputs(self, sources: Sequence[Ids]) -> dict[str, Any]:
        """Encodes each distinct source once, and returns the decoder's arguments for all of them."""
        row_of = {source: row for row, source in enumerate(dict.fromkeys(sources))}
        states, mask = self.encoded(torch.tensor(list(row_of), device=self.device))
        rows = [row_of[source] for source in sources]
        return {
            "encoder_outputs": BaseModelOutput(last_hidden_state=states[rows]),
            "attention_mask": mask[rows],
        }


def token_log_probabilities(logits: Tensor, targets: Sequence[Ids]) -> Tensor:
    """Returns the targets' log-probabilities under logits of [row, position, token]. Padding has 0."""
    labels = padded(targets, _IGNORED, logits.device)
    losses = functional.cross_entropy(logits.float().flatten(0, 1), labels.flatten(), reduction="none")
    return -losses.view(labels.shape)


def finite_scores(ids: Tensor, scores: Tensor) -> Tensor:
    """Serves as a logits processor that refuses scores which are NaN or infinite."""
    check_finite(scores.amax(dim=1).cpu().numpy())
    return scores
