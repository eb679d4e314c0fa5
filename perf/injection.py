"""What text and K-BERT injection gain on T-REx, with knowledge that holds the facts asked or only others."""

import argparse
import csv
import os
import tempfile
from pathlib import Path

import knowprobe
from knowprobe.data.benchmarks.bear import read_bear
from knowprobe.data.benchmarks.lama import read_trex


def write(file: Path, facts: list, labels: dict) -> Path:
    with file.open("w", encoding="utf-8", newline="") as stream:
        rows = [(fact.subject, fact.entity, labels[fact.group], fact.answer) for fact in facts]
        csv.writer(stream).writerows([("subject", "sub_uri", "relation", "object"), *rows])
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-bert/bert-base-cased")
    parser.add_argument("--limit", type=int, default=4100)
    parser.add_argument("--output", type=Path, default=Path(tempfile.mkdtemp()))
    given = parser.parse_args()
    data = Path(os.environ["KNOWPROBE_DATA"])

    def run(name: str, **arguments) -> knowprobe.Run:
        folder = given.output / name
        return knowprobe.run(
            given.model, "lama.trex", limit=given.limit, output=folder, quiet=True, **arguments
        )

    plain, trex = run("plain"), read_trex(data)
    rows = plain.items("lama.trex").to_pylist()
    prompts = {row["prompt"] for row in rows}
    asked = {
        (fact.subject, fact.group)
        for fact in trex.facts
        if fact.prompts[0].replace("\ufdd0", "[MASK]") in prompts
    }
    # BEAR adds further facts about the same subjects, in the relations whose names T-REx gives.
    pool = [
        *trex.facts,
        *(fact for fact in read_bear(data, part="BEAR-big").facts if fact.group in trex.labels),
    ]
    others = [fact for fact in pool if (fact.subject, fact.group) not in asked]
    files = [
        write(given.output / f"{name}.csv", facts, trex.labels)
        for name, facts in (("asked", pool), ("others", others))
    ]

    print("injection | knowledge | p@1 | linked | holds the answer | p@1 there | p@1 elsewhere | seconds")
    before = plain.tasks["lama.trex"]
    print(f"none | | {before.metrics['p@1'].value:.2%} | | | | | {before.seconds:.0f}")
    for method in ("text", "k-bert"):
        for file, wrong in ((files[0], 0), (files[1], 0), (files[0], 1)):
            told = run(f"{method}-{file.stem}-{wrong}", inject=method, knowledge=file, wrong_links=wrong)
            result = told.tasks["lama.trex"]
            reach = result.knowledge
            shares = (
                result.metrics["p@1"].value,
                reach.linked / reach.mentions,
                reach.with_answer / result.scored,
                reach.score_with_answer,
                reach.score_without_answer,
            )
            cells = ["" if share is None else f"{share:.2%}" for share in shares]
            print(
                method,
                file.stem + ", wrong links" * wrong,
                *cells,
                f"{result.seconds:.0f}",
                sep=" | ",
                flush=True,
            )


if __name__ == "__main__":
    main()
