"""Runs transformers' RAG classes on passages that BM25 finds, and that DPR scores if it is given."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import GenerationConfig, LogitsProcessorList, RagTokenForGeneration
from transformers.modeling_outputs import BaseModelOutput

from knowprobe.data.facts import Fact
from knowprobe.engine.batches import Batcher, token_budget
from knowprobe.engine.positions import Ints
from knowprobe.errors import KnowprobeError
from knowprobe.knowledge.injector import AnyRequest, KnowledgeInjector, Layout, LinkCoverage, has_name
from knowprobe.knowledge.linking import FactPrompt
from knowprobe.knowledge.retrieval import PassageIndex, TitledPassage
from knowprobe.models.encoder import padded
from knowprobe.models.families.auto import decoder_start
from knowprobe.models.keplm.own_inputs import (
    Ids,
    OwnInputModel,
    finite_scores,
    laid_out,
    token_log_probabilities,
)
from knowprobe.requests import BLANK, TOO_LONG, Generate, Request, Score, Skipped

# DPR scores this many of the passages that BM25 ranks first, and reads at most so many tokens of each.
CANDIDATES, DPR_TOKENS = 50, 256

_FRAME = re.compile(rf"^Question: |\s*Answer:\s*{BLANK}?\s*$")


@dataclass(frozen=True)
class TextEncoder:
    """Holds one of DPR's two encoders with its tokenizer."""

    module: Any
    tokenizer: Any

    def vectors(self, *segments: Sequence[str]) -> Tensor:
        """Returns [text, feature] on the CPU for a list of texts, or for lists of titles and of bodies."""
        limit = min(DPR_TOKENS, self.module.config.max_position_embeddings)
        options = {"padding": True, "truncation": True, "max_length": limit, "split_special_tokens": True}
        inputs = self.tokenizer(*map(list, segments), **options, return_tensors="pt").to(self.module.device)
        # DPR was trained without token types.
        vectors: Tensor = self.module(inputs["input_ids"], attention_mask=inputs["attention_mask"])[0]
        return vectors.float().cpu()


@dataclass
class Retriever:
    """Finds the `count` passages for a question, with the scores whose softmax weighs them."""

    index: PassageIndex
    count: int
    question_encoder: TextEncoder
    passage_encoder: TextEncoder | None
    """Without this, the passages' scores are those of BM25."""
    found: dict[str, list[tuple[TitledPassage, float]]] = field(default_factory=dict)
    """This keeps the result for each question so far."""
    _vectors: dict[TitledPassage, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.count = min(self.count, len(self.index))

    def search(self, question: str) -> list[tuple[TitledPassage, float]]:
        if question not in self.found:
            ranked = self.index.ranked(question, max(self.count, CANDIDATES * bool(self.passage_encoder)))
            self.found[question] = self._rescored(question, ranked)[: self.count]
        return self.found[question]

    def _rescored(
        self, question: str, ranked: list[tuple[TitledPassage, float]]
    ) -> list[tuple[TitledPassage, float]]:
        if not self.passage_encoder:
            return ranked
        passages = [passage for passage, _ in ranked]
        if new := [passage for passage in passages if passage not in self._vectors]:
            self._vectors.update(zip(new, self.passage_encoder.vectors(*zip(*new, strict=True)), strict=True))
        vectors, (query,) = (
            torch.stack([self._vectors[it] for it in passages]),
            self.question_encoder.vectors([question]),
        )
        if vectors.shape[1] != len(query):
            raise KnowprobeError(
                "--base-model gives vectors of another size than the model's question encoder."
            )
        return sorted(zip(passages, (vectors @ query).tolist(), strict=True), key=lambda it: -it[1])


@dataclass
class QuestionLayout(Layout):
    """Asks a fact's bare question, without the instruction and the cue that other models get."""

    retriever: Retriever
    _asked: dict[tuple[str, ...], set[str]] = field(default_factory=dict)

    counts_links: ClassVar = True

    def request(self, request: AnyRequest, fact: Fact) -> AnyRequest:
        if not isinstance(request, Score | Generate):
            return request
        question = _question(request.prompt if isinstance(request, Score) else fact.prompts[0], fact)
        self._asked.setdefault(fact.prompts, set()).add(question)
        return laid_out(request, fact, question)

    def coverage(self, fact: Fact) -> LinkCoverage:
        questions = self._asked.get(fact.prompts, ())
        read = [passage.text for it in questions for passage, _ in self.retriever.found.get(it, ())]
        answers = FactPrompt(fact.prompts[0], fact, ()).answers
        return LinkCoverage(1, int(bool(read)), any(has_name(text, it) for text in read for it in answers))


def _question(prompt: str, fact: Fact) -> str:
    """Returns a prompt without "Question:" and "Answer:". In a statement, "what" stands for the blank."""
    question = re.sub(rf"{BLANK}|_{{3,}}", "what", _FRAME.sub("", prompt)).strip()
    # A reader adds the question mark that the questions of NQ lack.
    return fact.subject if question == f"{fact.subject}?" else question


def _encode_by_length(
    forward: Callable[..., Any], input_ids: Tensor, attention_mask: Tensor, **_: Any
) -> BaseModelOutput:
    """Runs an encoder on passages of similar length at a time, where RAG would pad all to the longest."""
    lengths = attention_mask.sum(dim=1).cpu().numpy()

    def encode(rows: Ints) -> tuple[Ints, Tensor]:
        part = rows.tolist(), slice(int(lengths[rows].max()))
        states = forward(input_ids=input_ids[part], attention_mask=attention_mask[part])[0]
        return rows, functional.pad(states, (0, 0, 0, input_ids.shape[1] - states.shape[1]))

    batcher = Batcher(token_budget(input_ids.device))
    rows, states = zip(*batcher.results(lengths, encode, padding=0.1), strict=True)
    return BaseModelOutput(last_hidden_state=torch.cat(states)[np.concatenate(rows).argsort().tolist()])


@dataclass(eq=False)
class Rag(OwnInputModel[str]):
    """Holds RAG. `module` is its generator, and a source is the text of a question."""

    rag: Any = field(kw_only=True)
    retriever: Retriever = field(kw_only=True)
    prefix: str = field(kw_only=True)
    """The generator's config puts this text before each passage."""

    limits: ClassVar = "RAG only writes an answer or ranks whole answers, and its generator needs a passage"
    padding: ClassVar = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rag.to(self.device).eval()
        self.rag.generation_config = GenerationConfig()
        self.architecture, self.parameters = "rag", self.rag.num_parameters()
        if encoder := self.retriever.passage_encoder:
            encoder.module.to(self.device).eval()
        generator_encoder = self.module.get_encoder()
        generator_encoder.forward = partial(_encode_by_length, generator_encoder.forward)
        self.injector = KnowledgeInjector(layout=QuestionLayout(self.retriever))
        self._length = min(self.rag.config.max_combined_length, self.context)
        self._start = decoder_start(self.module)
        self._forced = self.module.generation_config.forced_bos_token_id
        self._is_uncased = self._as_read("A") == "a"

    def source(self, parts: Sequence[str]) -> str | Skipped:
        # The question comes last in the generator's input, so a long one would be cut off.
        return parts[0] if 2 * len(self.ids_of(parts[0])[0]) <= self._length else TOO_LONG

    def width(self, source: str) -> int:
        return int(self.retriever.count * self._length)

    def tokens_per_answer(self, request: Request) -> float:
        return self.width("") / (4 if isinstance(request, Score) else 1)

    def shown(self, parts: Sequence[str]) -> str:
        with torch.inference_mode():
            return self._texts(parts[0])[0]

    def target(self, text: str) -> Ids:
        """An uncased RAG was trained on answers in lower case."""
        return (*self.ids_of(f" {text.lower() if self._is_uncased else text}")[0], self.end)

    def log_likelihoods(self, sources: Sequence[str], targets: Sequence[Ids]) -> Tensor:
        return self._marginals(sources, (self._start, *self.tokens.opening), targets)

    def _marginals(self, sources: Sequence[str], lead: Ids, targets: Sequence[Ids]) -> Tensor:
        """Returns the log-probability of each target after the decoder has read `lead`, [row].

        RAG-Token sums over the passages at each token, and RAG-Sequence once for the whole answer.
        """
        count = self.retriever.count
        row_of = {source: row for row, source in enumerate(dict.fromkeys(sources))}
        inputs, rows = self.context_inputs(list(row_of)), [row_of[source] for source in sources]
        states, mask = self._encoded(tuple(row_of), inputs), inputs["context_attention_mask"]
        contexts = [row * count + place for row in rows for place in range(count)]
        repeated = [target for target in targets for _ in range(count)]
        logits = self.module(
            encoder_outputs=BaseModelOutput(last_hidden_state=states[contexts]),
            attention_mask=mask[contexts],
            decoder_input_ids=padded([lead + it[:-1] for it in repeated], self.tokens.pad, self.device),
            use_cache=False,
        ).logits[:, len(lead) - 1 :]
        # These are [row, passage, token] and [row, passage].
        by_token: Tensor = token_log_probabilities(logits, repeated).unflatten(0, (-1, count))
        priors: Tensor = inputs["doc_scores"][rows].log_softmax(dim=1)
        if isinstance(self.rag, RagTokenForGeneration):
            return (by_token + priors[:, :, None]).logsumexp(dim=1).sum(dim=1)
        return (by_token.sum(dim=2) + priors).logsumexp(dim=1)

    def write(self, sources: Sequence[str], settings: GenerationConfig) -> Tensor:
        # The released configs forbid a second <s>, which BART would otherwise go on repeating.
        repeated = [2 * self.tokens.opening] if self.tokens.opening else None
        settings.update(
            decoder_start_token_id=self._start, forced_bos_token_id=self._forced, bad_words_ids=repeated
        )
        inputs, checks = self.context_inputs(sources), LogitsProcessorList([finite_scores])
        if isinstance(self.rag, RagTokenForGeneration):
            written: Tensor = self.rag.generate(
                **inputs, n_docs=self.retriever.count, generation_config=settings, logits_processor=checks
            )
            return written[:, 1:]
        # RAG-Sequence's own `generate` lets the generator attend to padding, which depends on the batch.
        candidates = self.module.generate(
            input_ids=inputs["context_input_ids"],
            attention_mask=inputs["context_attention_mask"],
            num_return_sequences=settings.num_beams,
            logits_processor=checks,
        )
        by_question = candidates[:, 1:].unflatten(0, (len(sources), -1)).tolist()
        return padded(list(map(self._likeliest, sources, by_question)), self.tokens.pad, self.device)

    def _likeliest(self, question: str, rows: list[list[int]]) -> Ids:
        """Returns the best of the answers that single passages gave, scored over all the passages."""
        answers = list(
            dict.fromkeys(tuple(it[: it.index(self.end) + 1] if self.end in it else it) for it in rows)
        )
        # As in transformers, a <s> that all of them begin with is not scored.
        opening = tuple(self.tokens.opening)
        shared = opening if all(it[: len(opening)] == opening != it for it in answers) else ()
        targets = [it[len(shared) :] for it in answers]
        return answers[
            int(self._marginals([question] * len(answers), (self._start, *shared), targets).argmax())
        ]

    def context_inputs(self, questions: Sequence[str]) -> dict[str, Tensor]:
        """Returns the arguments that take a retriever's place: a row for each passage, and their scores."""
        opening, closing = self.tokens.opening, self.tokens.closing
        texts = [text for question in questions for text in self._texts(question)]
        room = self._length - len(opening) - len(closing)
        rows = [(*opening, *ids[:room], *closing) for ids in self.ids_of(*texts)]
        scores = [[score for _, score in self.retriever.search(question)] for question in questions]
        return {
            "context_input_ids": padded(rows, self.tokens.pad, self.device),
            "context_attention_mask": padded([[1] * len(row) for row in rows], 0, self.device),
            "doc_scores": torch.tensor(scores, device=self.device),
        }

    def _encoded(self, questions: tuple[str, ...], inputs: dict[str, Tensor]) -> Tensor:
        """Returns the encoder's states. The last are kept, since one question may fill many batches."""
        if getattr(self, "_last_questions", None) != questions:
            ids, mask = inputs["context_input_ids"], inputs["context_attention_mask"]
            self._last_states: Tensor = self.module.get_encoder()(input_ids=ids, attention_mask=mask)[0]
            self._last_questions = questions
        return self._last_states

    def _texts(self, question: str) -> list[str]:
        """Returns `title / text // question` for each of its passages, as transformers writes it."""
        config, read = self.rag.config, self._as_read(question)
        texts = (
            self.prefix
            + title.removeprefix('"').removesuffix('"')
            + config.title_sep
            + body
            + config.doc_sep
            + read
            for (title, body), _ in self.retriever.search(question)
        )
        return [text.replace("  ", " ") for text in texts]

    def _as_read(self, question: str) -> str:
        """Returns the question as the generator gets it: decoded from the question encoder's tokens."""
        tokenizer = self.retriever.question_encoder.tokenizer
        return str(
            tokenizer.decode(
                tokenizer(question, split_special_tokens=True)["input_ids"], skip_special_tokens=True
            )
        )
