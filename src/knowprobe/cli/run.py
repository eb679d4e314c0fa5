"""`knowprobe run` and `ask`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from knowprobe.cli import options
from knowprobe.cli.console import err, out, table
from knowprobe.cli.scores import print_result
from knowprobe.errors import KnowprobeError


def run(
    model: options.Model,
    tasks: Annotated[
        list[str] | None,
        Option("--tasks", "--task", "-t", metavar="A,B", help="Tasks or families. Default: starter."),
    ] = None,
    facts: options.Facts = None,
    baseline: options.Baseline = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            "--output_path",
            metavar="DIR",
            help="The run folder. Default: results/<model>-<fingerprint>.",
        ),
    ] = None,
    as_json: options.Json = False,
    data_dir: options.DataDir = None,
    groups: options.Groups = None,
    limit: options.Limit = None,
    settings: options.Settings = None,
    seed: Annotated[int | None, Option(metavar="N", help="For tasks that draw examples or train.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Score afresh, and replace what the folder has.")
    ] = False,
    save: Annotated[
        Path | None, Option(metavar="DIR", help="Keep each fine-tuned model in a folder below this.")
    ] = None,
    precision: Annotated[
        str, Option(metavar="auto|fp32|fp16|bf16", help="auto is fast, and gives the decisions of fp32.")
    ] = "auto",
    batch_size: Annotated[
        str,
        Option(
            "--batch-size",
            "--batch_size",
            metavar="N",
            help="Inputs in a batch. auto fills a budget of tokens.",
        ),
    ] = "auto",
    quiet: options.Quiet = False,
    device: options.Device = None,
    revision: options.Revision = None,
    base_model: options.BaseModel = None,
    trust_remote_code: options.TrustRemoteCode = False,
) -> None:
    """Score a model on tasks, and store the results in a run folder."""
    from knowprobe.evaluation.run import run

    if batch_size != "auto" and not batch_size.isdecimal():
        raise KnowprobeError(f"The batch size is '{batch_size}'. Give a whole number from 1, or auto.")
    result = run(
        model,
        tasks or None,
        facts=facts,
        baseline=baseline,
        output=output,
        data_dir=data_dir,
        groups=groups,
        limit=limit,
        options=options.parse_settings(settings),
        overwrite=overwrite,
        device=device,
        precision=precision,
        batch_size=None if batch_size == "auto" else int(batch_size),
        seed=seed,
        revision=revision,
        base_model=base_model,
        trust_remote_code=trust_remote_code,
        save=save,
        quiet=quiet,
    )
    print_result(result, tasks or ["starter"], as_json=as_json, by_group=bool(groups), quiet=quiet)


def ask(
    prompt: Annotated[
        str,
        typer.Argument(metavar="PROMPT", help="A sentence with [MASK] for the blank, whatever the model."),
    ],
    model: options.Model,
    top: Annotated[int, Option(metavar="N", min=1, help="How many answers.")] = 10,
    as_json: options.Json = False,
    device: options.Device = None,
    revision: options.Revision = None,
    base_model: options.BaseModel = None,
    trust_remote_code: options.TrustRemoteCode = False,
) -> None:
    """Show a model's likeliest tokens for the blank in one prompt."""
    if prompt.count("[MASK]") != 1:
        raise KnowprobeError('The prompt needs exactly one [MASK], as in "Dante was born in [MASK]."')
    from knowprobe.models.checkpoint import locate
    from knowprobe.requests import BLANK

    checkpoint = locate(model, revision, base_model)
    from knowprobe.models.loading import load_model

    loaded = load_model(checkpoint, device=device, trust_remote_code=trust_remote_code)
    (answers,) = loaded.predict([prompt.replace("[MASK]", BLANK)], top)
    if loaded.family == "causal" and any(map(str.isalnum, prompt.partition("[MASK]")[2])):
        err.print("A causal model does not see the words after the blank.")
    if as_json:
        print(
            json.dumps(
                [{"answer": it.text, "token": it.token, "probability": it.probability} for it in answers]
            )
        )
        return
    listing = table("rank>", "answer", "probability>")
    for rank, answer in enumerate(answers, start=1):
        listing.add_row(str(rank), answer.text or answer.token, f"{answer.probability:.2%}")
    out.print(listing)
