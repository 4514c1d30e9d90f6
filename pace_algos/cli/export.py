"""The verb `export`."""

from pathlib import Path
from typing import Annotated

import typer

import pace_algos
from pace_algos.cli.output import show
from pace_algos.cli.verbs import AsJson, Settings
from pace_algos.common.assignments import assignments
from pace_algos.evaluation.report import Report, Table


def export(
    policy: Annotated[str, typer.Argument(help="A run folder, a policy file, or an id for its shipped policy.")],
    env: Annotated[str | None, typer.Option(help="An environment to build it on, in place of its own.")] = None,
    settings: Settings = None,
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("policy.onnx"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier file.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a policy as one ONNX file, with its masking and normalisation inside."""
    contents = pace_algos.export_onnx(policy, out, env, env_kwargs=assignments(settings), overwrite=overwrite)
    rows = [
        [side.removesuffix("s"), name, port["type"], " × ".join(map(str, port["shape"]))]
        for side in ("inputs", "outputs")
        for name, port in contents[side].items()
    ]
    table = Table(f"Wrote {out}", ["", "Name", "Type", "Shape"], rows)
    show(Report([table], {"path": out, **contents}), as_json)
