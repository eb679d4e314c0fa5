"""Checkpoints that come with a head for a graph: KG-BERT's, and those that `--save` wrote."""

from collections.abc import Sequence

from knowprobe.data.graph import VERDICTS
from knowprobe.errors import Unavailable
from knowprobe.training.as_is import stock_logits
from knowprobe.training.graph_encoders import BiEncoder, GraphLearner
from knowprobe.training.learners import read_head


def take_own_head(learner: GraphLearner) -> None:
    """Make the learner answer with the head of its model's checkpoint."""
    if not learner.model.head_file:
        _stock(learner)
        return
    classes, _, weight, bias = read_head(learner.model.head_file)
    rows = _places(classes, learner.classes)
    learner.table.load_state_dict({"weight": weight[rows], "bias": bias[rows]})


def _stock(learner: GraphLearner) -> None:
    model, module = learner.model, learner.model.module
    if isinstance(learner, BiEncoder):
        raise Unavailable("the checkpoint has no relation vectors, as one from --save has")
    if not type(module).__name__.endswith("ForSequenceClassification"):
        raise Unavailable("the checkpoint has no classification head")
    labels = [str(module.config.id2label[index]) for index in range(module.config.num_labels)]
    numbered = [label.removeprefix("LABEL_") for label in labels] == [str(it) for it in range(len(labels))]
    if numbered and len(labels) != len(learner.classes):
        raise Unavailable(
            f"the checkpoint's head has {len(labels):,} labels, where the task has {len(learner.classes):,}"
        )
    columns = list(range(len(labels))) if numbered else _places(labels, learner.classes)
    learner.logits = lambda passages: stock_logits(model, passages)[:, columns]


def _places(labels: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Where the head has each of the task's classes."""
    place = {
        label.lower() if label.lower() in VERDICTS else label: index for index, label in enumerate(labels)
    }
    if lacking := [name for name in classes if name not in place]:
        raise Unavailable(f"the checkpoint's head lacks the label '{lacking[0]}', so it is for another task")
    return [place[name] for name in classes]
