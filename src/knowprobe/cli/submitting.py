"""`knowprobe prompts` and `score`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from knowprobe.cli import options
from knowprobe.cli.scores import print_result

Task = Annotated[str, Option("--task", "--tasks", "-t", metavar="T", help="One task.")]


def prompts(
    task: Task,
    data_dir: options.DataDir = None,
    groups: options.Groups = None,
    limit: options.Limit = None,
    settings: options.Settings = None,
) -> None:
    """Write a task's unanswered items as JSON Lines, for a system that runs elsewhere."""
    from knowprobe.evaluation.submissions import prompts

    changes = options.parse_settings(settings)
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
    groups: options.Groups = None,
    limit: options.Limit = None,
    settings: options.Settings = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace what the folder has.")] = False,
    quiet: options.Quiet = False,
) -> None:
    """Score predictions that were made elsewhere, and store the results in a run folder."""
    from knowprobe.evaluation.submissions import score

    result = score(
        task,
        predictions,
        name,
        output=output,
        data_dir=data_dir,
        groups=groups,
        limit=limit,
        options=options.parse_settings(settings),
        overwrite=overwrite,
        quiet=quiet,
    )
    print_result(result, [task], as_json=as_json, by_group=bool(groups), quiet=quiet)
