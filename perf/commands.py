"""Time what needs no local model, by command and in Python, on few facts and on many, beside pandas.

The plain ways do the least that gives an answer: they check no input, match replies as substrings, and
write no report. A served model and its judge get a tenth of the facts, from a server that answers at once.
"""

import argparse
import hashlib
import multiprocessing
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import bench
import numpy as np
import openai
import pandas as pd
from matplotlib.figure import Figure

import knowprobe
from knowprobe.report import export

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.servers import chat, serving

TASK, GENERATE = "custom.facts", {"mode": "generate"}
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
# A piece of work has a name, a command's words, the same in Python, and the plain way.
Work = tuple[str, list[object], Callable[[], object], Callable[[], object]]


def write_inputs(folder: Path, count: int) -> None:
    """Write questions about made-up places, and the replies of an older and of a worse system."""
    draw = random.Random(count)

    def name() -> str:
        return "".join(draw.choices(SYLLABLES, k=4)).title()

    rows = [(f"r{n % 20}", f"Which river runs through {name()} {name()}?", name()) for n in range(count)]
    facts = pd.DataFrame(rows, columns=["relation", "question", "answer"])
    facts.to_csv(folder / "facts.csv", index=False)
    facts.to_excel(folder / "facts.xlsx", index=False)
    answers = dict(zip(facts.question, facts.answer, strict=True))
    asked = list(knowprobe.prompts(facts=folder / "facts.csv", options=GENERATE))
    for system, share in (("old", 0.7), ("new", 0.6)):
        replies = pd.DataFrame({"id": it["id"], "question": it["prompt"].splitlines()[-1]} for it in asked)
        named = [answers[it] if draw.random() < share else name() for it in replies.question]
        replies["prediction"] = [f"I believe that it is the {it}, which rises in the hills." for it in named]
        replies.to_csv(folder / f"{system}.csv", index=False)
        keywords = {"facts": folder / "facts.csv", "options": GENERATE, "quiet": True}
        knowprobe.score(None, folder / f"{system}.csv", system, output=folder / "runs" / system, **keywords)


def plain_score(folder: Path) -> None:
    both = pd.read_csv(folder / "facts.csv").merge(pd.read_csv(folder / "new.csv"), on="question")
    both["correct"] = [a.lower() in b.lower() for a, b in zip(both.answer, both.prediction, strict=True)]
    interval(both.correct)
    both.to_parquet(folder / "plain.parquet")


def interval(values: pd.Series) -> np.ndarray:
    """A percentile bootstrap of the mean, with 1,000 draws."""
    draw, array = np.random.default_rng(0), values.to_numpy(float)
    return np.quantile([draw.choice(array, len(array)).mean() for _ in range(1000)], [0.025, 0.975])


def stored(run: Path) -> pd.DataFrame:
    return pd.read_parquet(run / f"items/{TASK}.parquet")


def plain_changes(old: Path, new: Path) -> pd.DataFrame:
    both = stored(old).merge(stored(new), on="id")
    interval(both.correct_y.astype(int) - both.correct_x.astype(int))
    return both[both.correct_x != both.correct_y]


def plain_scores(*runs: Path) -> pd.DataFrame:
    correct = {run.name: stored(run).correct for run in runs}
    return pd.DataFrame({name: [it.mean(), *interval(it)] for name, it in correct.items()})


def plain_figure(file: Path, *runs: Path) -> None:
    value, low, high = (scores := plain_scores(*runs)).to_numpy()
    figure = Figure()
    figure.subplots().errorbar(scores.columns, value, [value - low, high - value], fmt="o")
    figure.savefig(file)


def plain_requests(url: str, prompts: pd.Series) -> None:
    def ask(prompt: str) -> object:
        return client.chat.completions.create(model="m", messages=[{"role": "user", "content": prompt}])

    with openai.OpenAI(base_url=url, api_key="none") as client, ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, prompts))


def works(folder: Path, count: int, url: str) -> Iterator[Work]:
    old, new, out = folder / "runs/old", folder / "runs/new", folder / "out"
    asked = {"facts": folder / "facts.csv", "options": GENERATE}
    for file, read in ((folder / "facts.csv", pd.read_csv), (folder / "facts.xlsx", pd.read_excel)):
        yield (
            f"`prompts`, from {file.suffix[1:].upper()}",
            ["prompts", *bench.flags(facts=file, options=GENERATE)],
            lambda file=file: list(knowprobe.prompts(facts=file, options=GENERATE)),
            lambda file=file, read=read: read(file).to_json(orient="records", lines=True),
        )
    scoring = {"predictions": folder / "new.csv", "name": "new", **asked}
    yield (
        "`score`",
        ["score", *bench.flags(**scoring, output=folder / "by-command")],
        lambda: knowprobe.score(**scoring, output=folder / "in-python", quiet=True),
        lambda: plain_score(folder),
    )
    yield (
        "`verify`",
        ["verify", new, "--facts", asked["facts"]],
        lambda: knowprobe.verify(new, facts=asked["facts"]),
        lambda: ([hashlib.sha256(it.read_bytes()) for it in new.rglob("*.parquet")], plain_scores(new)),
    )
    yield (
        "`compare --csv`",
        ["compare", old, new, "--csv", out.with_suffix(".csv")],
        lambda: knowprobe.compare(old, new).csv(),
        lambda: plain_changes(old, new).to_csv(),
    )
    yield (
        "`gate --junit`",
        ["gate", old, new, "--junit", out.with_suffix(".xml")],
        lambda: knowprobe.gate(old, new).junit(),
        lambda: plain_changes(old, new),
    )
    yield (
        "`export`, LaTeX",
        ["export", old, new, "--baseline", old, "-o", out.with_suffix(".tex")],
        lambda: export.table([old, new], "latex", baseline=old),
        lambda: (plain_changes(old, new), plain_scores(old, new).to_latex()),
    )
    yield (
        "`export`, PDF",
        ["export", old, new, "-o", out.with_suffix(".pdf")],
        lambda: export.figure([old, new]),
        lambda: plain_figure(out.with_suffix(".pdf"), old, new),
    )
    yield (
        "`leaderboard`",
        ["leaderboard", folder / "runs", "-o", folder / "site-by-command"],
        lambda: knowprobe.leaderboard(folder / "runs", folder / "site-in-python"),
        lambda: (plain_changes(old, new), plain_scores(old, new).to_html()),
    )
    served = {"model": "m", "base_url": url, "limit": count // 10, **asked}
    questions = pd.read_csv(asked["facts"]).question[: count // 10]
    yield (
        "`run --base-url`",
        ["run", *bench.flags(**served, output=folder / "served-by-command")],
        lambda: knowprobe.run(**served, output=folder / "served-in-python", quiet=True),
        lambda: plain_requests(url, questions),
    )
    judging = {"judge": "j", "judge_base_url": url, "facts": asked["facts"]}
    yield (
        "`judge`",
        ["judge", folder / "served-by-command", *bench.flags(**judging)],
        lambda: knowprobe.judge(folder / "served-in-python", **judging, quiet=True),
        lambda: plain_requests(url, questions),
    )


def serve(parent: Connection) -> None:
    with serving(lambda path, body: chat("yes" if body["model"] == "j" else "It is the Dovapu.")) as server:
        parent.send(server.url)
        parent.recv()


def command(words: list[object]) -> None:
    done = subprocess.run([*bench.KNOWPROBE, *map(str, words)], capture_output=True, text=True)
    if done.returncode > (words[0] == "gate"):  # The new system is meant to fail the gate.
        sys.exit(done.stderr or done.stdout)


def seconds(call: Callable[..., object], *arguments: object) -> str:
    started = time.perf_counter()
    call(*arguments)
    return f"{time.perf_counter() - started:.2f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=bench.names, default="500,50000", metavar="N,N", help="of facts")
    sizes, rows = list(map(bench.count, parser.parse_args().sizes)), {}
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=[theirs], daemon=True).start()
    url = ours.recv()
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            write_inputs(Path(scratch), size)
            for name, words, in_python, plain in works(Path(scratch), size, url):
                cells = [seconds(command, words), seconds(in_python), seconds(plain)]
                rows.setdefault(name, [name]).extend(cells)
                print(name, size, *cells, file=sys.stderr)
    header = [it for size in sizes for it in (f"{size:,} facts: command", "Python", "plain")]
    bench.print_table(["work", *header], rows.values())
