"""`knowprobe prompts` and `score`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from knowprobe.cli import options
from knowprobe.cli.console import err
from knowprobe.cli.run import _print_scores, _setting

Task = Annotated[str, Option("--task", "--tasks", "-t", metavar="T", help="One task.")]
Groups = Annotated[list[str] | None, Option(metavar="P36,P19", help="Only these relations.")]
Limit = Annotated[int | None, Option(metavar="N", help="Only N items, the same as in a run with this limit.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change the task's option. May be repeated.")
]


def prompts(
    task: Task,
    data_dir: options.DataDir = None,
    groups: Groups = None,
    limit: Limit = None,
    settings: Settings = None,
) -> None:
    """Write a task's unanswered items as JSON Lines, for a system that runs elsewhere."""
    from knowprobe.evaluation.submissions import prompts

    changes = dict(map(_setting, settings or ()))
    for question in prompts(task, data_dir=data_dir, groups=groups, limit=limit, options=changes):
        print(json.dumps(question))


def score(
    task: Task,
    predictions: Annotated[
        list[Path], Option(metavar="FILE", help="Repeat it for each seed of a fine-tuned system.")
    ],
    name: Annotated[str, Option("--name", metavar="NAME", help="What tables call the system.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="The run folder. Default: results/<name>-<hash>."),
    ] = None,
    as_json: options.Json = False,
    data_dir: options.DataDir = None,
    groups: Groups = None,
    limit: Limit = None,
    settings: Settings = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace what the folder has.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="No notes.")] = False,
) -> None:
    """Score predictions that were made elsewhere, and store the results in a run folder."""
    from knowprobe.catalog.lookup import resolve
    from knowprobe.evaluation.submissions import score

    result = score(
        task,
        predictions,
        name,
        output=output,
        data_dir=data_dir,
        groups=groups,
        limit=limit,
        options=dict(map(_setting, settings or ())),
        overwrite=overwrite,
        quiet=quiet,
    )
    if as_json:
        print(result.record.model_dump_json(indent=1))
    else:
        _print_scores(result, [resolve(task)[0].name], by_group=bool(groups))
    if not quiet:
        err.print(f"Results are in {result.path}", soft_wrap=True)
