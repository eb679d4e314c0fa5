"""The kinds, by the names that definitions use."""

from knowprobe.kinds.classification import Relation, Typing
from knowprobe.kinds.cloze import Cloze, Mispriming, Negation
from knowprobe.kinds.generation import Generation
from knowprobe.kinds.kind import Kind
from knowprobe.kinds.ranking import Ranking, RankingNegation

KINDS: dict[str, type[Kind]] = {
    "cloze": Cloze,
    "generation": Generation,
    "mispriming": Mispriming,
    "negation": Negation,
    "ranking": Ranking,
    "ranking_negation": RankingNegation,
    "relation": Relation,
    "typing": Typing,
}
