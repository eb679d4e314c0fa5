"""What a model's states show without any change to it: a linear probe, and few-shot prototypes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from knowprobe import ties
from knowprobe.data.facts import Fact
from knowprobe.errors import Unavailable
from knowprobe.models.encoder import Encoder, map_passages
from knowprobe.models.model import Model
from knowprobe.models.passages import with_mentions
from knowprobe.requests import Answer, Scored
from knowprobe.training.heads import Advance, Labels, Logits

# The strengths of the L2 penalty to choose from, on standardised features. Each fit starts from the last.
PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
_ITERATIONS = 100


def probe(
    model: Model,
    head: Labels,
    train: Sequence[Fact],
    held_out: Sequence[Fact],
    score: Callable[[Sequence[Answer]], float],
    facts: Sequence[Fact],
    advance: Advance,
) -> tuple[list[Answer], float, float]:
    """A probe's answers, its penalty, and the score on `held_out` by which that was chosen.

    The probe that answers is fitted on `train` and `held_out` together.
    """
    everything = [*train, *held_out, *facts]
    found = head.examples(model, everything)
    examples = list(filter(None, found))
    few, known = (sum(map(bool, found[:stop])) for stop in (len(train), len(train) + len(held_out)))
    if not few:
        raise Unavailable("none of its training items fits the model")
    encoder, passages = Encoder(model, "mentions"), [it.passages[0] for it in examples]
    # A batch has no padding, so the mean is over a text's own tokens.
    vectors: Logits = (
        encoder if passages[0].spans else lambda batch: encoder.states(batch).float().mean(dim=1)
    )
    features = map_passages(model, vectors, passages, advance).to(model.device)
    spread, centre = torch.std_mean(features[:known], dim=0, correction=0)
    features.sub_(centre).div_(spread + 1e-6)
    targets = head.targets(examples[:known]).to(model.device)

    def answers(logits: Tensor, start: int, stop: int) -> list[Answer]:
        rows = iter(logits.cpu().split(1))
        return [
            head.answer(next(rows), everything[index]) if found[index] else head.unfit
            for index in range(start, stop)
        ]

    fits = []
    weights = torch.zeros(features.shape[1] + 1, len(head.classes), device=model.device)
    for penalty in PENALTIES:
        weights = _fit(features[:few], targets[:few], head, penalty, weights)
        logits = _logits(features[few:known], weights)
        fits.append((score(answers(logits, len(train), len(train) + len(held_out))), penalty, weights))
    best, penalty, weights = max(fits, key=lambda fit: fit[0])
    weights = _fit(features[:known], targets, head, penalty, weights)
    return (
        answers(_logits(features[known:], weights), len(everything) - len(facts), len(everything)),
        penalty,
        best,
    )


def episodes(model: Model, facts: Sequence[Fact], max_length: int, advance: Advance) -> list[Answer]:
    """An option scores by the negative squared distance from the query to the mean of its examples."""
    # Episodes share their examples, so each is linked once.
    members = {id(it): it for fact in facts for it in _members(fact)}
    read = {key: model.informer.passage(it, max_length) for key, it in members.items()}
    sentences = list(dict.fromkeys(read.values()))
    passages = with_mentions(model, sentences, (), max_length)
    fitting = {sentence: passage for sentence, passage in zip(sentences, passages, strict=True) if passage}
    vectors = map_passages(model, Encoder(model, "mentions"), list(fitting.values()), advance).numpy()
    row_of = {sentence: row for row, sentence in enumerate(fitting)}

    def answer(fact: Fact) -> Answer:
        rows = [row_of.get(read[id(it)], -1) for it in _members(fact)]
        if -1 in rows:
            return Labels.unfit
        own = vectors[rows].astype(float)
        prototypes = own[1:].reshape(len(fact.support), -1, own.shape[1]).mean(axis=1)
        scores = -((prototypes - own[0]) ** 2).sum(axis=1)
        return Scored(scores, (), ties.best(scores, fact.prompts[0], fact.options), None)

    return list(map(answer, facts))


def _members(fact: Fact) -> list[Fact]:
    return [fact, *(example for option in fact.support for example in option)]


def _logits(features: Tensor, weights: Tensor) -> Tensor:
    return torch.addmm(weights[-1], features, weights[:-1])


@torch.enable_grad()
def _fit(features: Tensor, targets: Tensor, head: Labels, penalty: float, start: Tensor) -> Tensor:
    """Logistic regression, which is convex: no seed plays a part. The last row of weights is the bias."""
    weights = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS(
        [weights], max_iter=_ITERATIONS, history_size=20, line_search_fn="strong_wolfe"
    )
    # The loss is a mean over labels too, where each has its own.
    scale = len(head.classes) if head.several else 1

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = (
            scale * head.loss(_logits(features, weights), targets) + penalty / 2 * weights[:-1].square().sum()
        )
        loss.backward()
        return loss

    optimizer.step(objective)
    return weights.detach()
