"""Time knowledge-enhanced releases as `kinds.py` times tasks, beside the transformers class of their size.

The releases are written on the spot from stock checkpoints, so their scores mean nothing. KNOWPROBE_DATA has
to name the data folder.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import bm25s
import torch
import transformers

import kinds
import knowprobe
from kinds import Case
from knowprobe.config import RunConfig
from knowprobe.models.keplm.networks.kg_bart import KgBartConfig, KgBartForConditionalGeneration
from knowprobe.planning.plan import data_folder, requested_tasks
from knowprobe.planning.task import Task

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.keplm_layouts import write_sentilare

BART, MINILM, ROBERTA = (
    "facebook/bart-base",
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
)
PASSAGES_READ = 5


def save(module: torch.nn.Module, tokenizer_of: str, folder: Path) -> str:
    module.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(tokenizer_of).save_pretrained(folder)
    return str(folder)


def rag(folder: Path) -> Case:
    """RAG-Token with bart-base as its generator, on SQuAD's paragraphs cut to 100 words, as DPR's are."""
    texts = sorted({" ".join(it["context"].split()[:100]) for it in knowprobe.prompts("squad.as_is")})
    (passages := folder / "passages.txt").write_text("\n".join(texts), encoding="utf-8")
    encoder = transformers.DPRQuestionEncoder(transformers.DPRConfig())
    generator = transformers.BartForConditionalGeneration.from_pretrained(BART)
    config = transformers.RagConfig.from_question_encoder_generator_configs(
        encoder.config, generator.config, n_docs=PASSAGES_READ
    )
    transformers.RagTokenForGeneration(config, encoder, generator).save_pretrained(folder / "RAG")
    tokenizers = map(transformers.AutoTokenizer.from_pretrained, (MINILM, BART))
    transformers.RagTokenizer(*tokenizers).save_pretrained(str(folder / "RAG"))

    def lines(items: set[str]) -> list[dict]:
        asked = knowprobe.prompts("nq_open.zero_shot", limit=len(items))
        questions = [it["prompt"].rpartition("Question: ")[2] for it in asked]
        index = bm25s.BM25()
        index.index(bm25s.tokenize(texts, show_progress=False), show_progress=False)
        found, _ = index.retrieve(
            bm25s.tokenize(questions, show_progress=False), k=PASSAGES_READ, show_progress=False
        )
        return [
            {"prompt": f"{texts[at]} // {it}"} for it, own in zip(questions, found, strict=True) for at in own
        ]

    release = {"model": folder / "RAG", "knowledge": passages}
    return Case(
        "nq_open.zero_shot", "write", 24, {"seq2seq": BART}, {"most_tokens": 8}, release=release, lines=lines
    )


def kg_bart(folder: Path) -> Case:
    """Both sides have random weights and no end token, so that every sentence runs to the limit."""
    concepts = sorted({word for it in knowprobe.prompts("commongen.prompted") for word in it["concepts"]})
    (names := folder / "commongen_entity2id.txt").write_text(
        "".join(f"{it} {n}\n" for n, it in enumerate(concepts))
    )
    config = transformers.BartConfig.from_pretrained(BART)
    own = KgBartForConditionalGeneration(
        KgBartConfig(**config.to_diff_dict(), entity_count=len(concepts) + 4)
    )
    plain = transformers.BartForConditionalGeneration(config)
    for module in (own, plain):
        module.final_logits_bias[0, config.eos_token_id] = -100
    torch.save(own.state_dict(), file := folder / "KG-BART.bin")
    stock = save(plain, BART, folder / "random-bart")
    release = {"model": file, "base_model": BART, "knowledge": names}
    return Case("commongen.prompted", "write", 128, {"seq2seq": stock}, {"most_tokens": 20}, release=release)


def comet_2020(folder: Path) -> Case:
    relations = sorted(
        {it["group"] for it in knowprobe.prompts("conceptnet.ranked")} | {"isFilledBy", "xWant"}
    )
    module = transformers.BartForConditionalGeneration.from_pretrained(BART)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BART)
    tokenizer.add_tokens(relations)
    module.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for part in (module, tokenizer):
        part.save_pretrained(saved := folder / "comet-atomic_2020_BART")
    return Case("conceptnet.ranked", "rank", 100, {"seq2seq": BART}, release={"model": saved})


def sentilare(folder: Path) -> Case:
    roberta = transformers.RobertaForMaskedLM.from_pretrained(ROBERTA)
    saved = write_sentilare(
        roberta, transformers.AutoTokenizer.from_pretrained(ROBERTA), folder / "SentiLARE"
    )
    return Case("lama.google_re", "fill", 1000, {"masked": ROBERTA}, release={"model": saved})


def graph_task(name: str) -> Task:
    ((_, protocol),) = requested_tasks(RunConfig(tasks=name))
    return Task.of(protocol, protocol.read(data_folder(None)))


def kg_bert(folder: Path) -> Case:
    """The cross-encoder. It is tuned first, since a random head would make most candidates close calls."""
    options = {"epochs": 1, "seeds": 1}
    knowprobe.run(
        MINILM, "umls.finetuned", limit=1, options=options, output=folder / "run", save=folder, quiet=True
    )

    def lines(items: set[str]) -> list[dict]:
        task = graph_task("umls.as_is")
        entities, relations = task.dataset.graph.entity_texts, task.dataset.graph.relation_texts
        triples = [task.items[it].places for it in items]
        known = [(entities[head], relations[relation], entities[tail]) for head, relation, tail in triples]
        asked = [own for h, r, t in known for it in entities for own in ((it, r, t), (h, r, it))]
        return [{"prompt": " [SEP] ".join(it)} for it in asked]

    release = {"model": folder / "umls.finetuned-seed0"}
    return Case("umls.as_is", "encode", 60, {"encoder": MINILM}, release=release, lines=lines)


def blp(folder: Path) -> Case:
    """The plain loop only encodes the entities, and ranks nothing."""
    relations = (data_folder(None) / "fb15k237/relation2text.txt").read_text(encoding="utf-8").splitlines()
    (side := folder / "BLP").mkdir()
    names = "".join(it.partition("\t")[0] + "\n" for it in relations)
    for name, text in {
        "relations.txt": names,
        "ind-train.tsv": "a\tb\tc\n",
        "rel_model.txt": "transe",
    }.items():
        (side / name).write_text(text, encoding="utf-8")
    body = transformers.BertModel.from_pretrained(MINILM)
    weights = {f"encoder.{name}": it for name, it in body.state_dict().items()}
    weights["enc_linear.weight"] = torch.randn(128, body.config.hidden_size)
    torch.save(weights | {"rel_emb.weight": torch.randn(len(relations), 128)}, side / "BLP.pt")

    def lines(items: set[str]) -> list[dict]:
        return [{"prompt": it} for it in graph_task("fb15k237.bi_as_is").dataset.graph.entity_texts]

    release = {"model": side / "BLP.pt", "base_model": MINILM, "knowledge": side}
    return Case("fb15k237.bi_as_is", "encode", 2000, {"encoder": MINILM}, release=release, lines=lines)


def cases(folder: Path) -> Iterator[Case]:
    torch.manual_seed(0)
    for write in (rag, kg_bart, comet_2020, sentilare, blp, kg_bert):
        yield write(folder)


if __name__ == "__main__":
    kinds.main(__doc__, cases)
