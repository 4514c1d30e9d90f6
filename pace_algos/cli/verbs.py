"""The command's verbs."""

import ast
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import typer

import pace_algos
from pace_algos import jobs
from pace_algos.cli.output import show
from pace_algos.evaluation.report import Report, Table
from pace_envs import ENV_IDS, checks

app = typer.Typer(
    help="Train and evaluate policies for edge computing and safe RL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

EnvId = Annotated[str, typer.Argument(help="An id from `pace list`.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="An environment setting, such as num_edges=6. Repeatable."),
]
WorkloadFile = Annotated[Path | None, typer.Option(help="Offloading: a CSV file of arrivals, with time and size.")]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="ROLE=NAME", help="The file's own name for time, size, user or cycles."),
]
Seed = Annotated[int, typer.Option(help="Picks the block of random streams.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Episodes = Annotated[int | None, typer.Option(help="Episodes to evaluate on.")]


def _literal(text: str) -> Any:
    """A Python literal if it parses as one, and otherwise the text."""
    try:
        return ast.literal_eval({"true": "True", "false": "False", "none": "None"}.get(text, text))
    except (ValueError, SyntaxError):
        return text


def _assignments(texts: list[str] | None, read: Callable[[str], Any] = _literal) -> dict[str, Any]:
    values = {}
    for text in texts or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise ValueError(f"Expected NAME=VALUE, got {text!r}.")
        values[name] = read(value)
    return values


def _env_kwargs(settings: list[str] | None, workload: Path | None, columns: list[str] | None) -> dict[str, Any]:
    env_kwargs = _assignments(settings)
    if reserved := {"num_envs", "n_envs", "seed", "id", "env_kwargs"} & set(env_kwargs):
        raise ValueError(f"{reserved.pop()} is not a setting of the environment. See the command's --help.")
    if workload is not None:
        env_kwargs["workload"] = str(workload)
    if columns:
        env_kwargs["workload_columns"] = _assignments(columns, str)
    return env_kwargs


@app.command("list")
def list_ids(as_json: AsJson = False) -> None:
    """List the environment ids."""
    table = Table("Environments", ["Id", "What"], [list(entry) for entry in ENV_IDS.items()])
    show(Report([table], dict(ENV_IDS)), as_json)


@app.command()
def train(
    env_id: EnvId,
    settings: Settings = None,
    workload: WorkloadFile = None,
    columns: Columns = None,
    algo: Annotated[str | None, typer.Option(help="The learner; each id has a default.")] = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An argument of the learner. Repeatable.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Transitions to train on.")] = None,
    n_envs: Annotated[int | None, typer.Option(help="Environments in the batch.")] = None,
    episodes: Episodes = None,
    seed: Seed = 0,
    out: Annotated[Path | None, typer.Option(help="The run folder; by default a new one under runs/.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train a policy and compare it with the baselines. Run it again to resume."""
    env_kwargs = _env_kwargs(settings, workload, columns)
    if episodes is not None:
        checks.integer("episodes", episodes, 1)
    # SB3 draws its progress bar on standard output, which is kept for the results.
    with redirect_stdout(sys.stderr):
        run = pace_algos.train(
            env_id,
            algorithm=algo,
            steps=steps,
            seed=seed,
            out=out,
            env_kwargs=env_kwargs,
            hyperparameters=_assignments(param),
            n_envs=n_envs,
            progress_bar=True,
        )
    policies = {run.plan["algorithm"]: run.policy()}
    env_kwargs = run.evaluation_settings(env_kwargs)
    report = jobs.compare(policies, env_id, episodes=episodes, env_kwargs=env_kwargs, progress_bar=True)
    report.figures["curves"] = run.curves()
    show(report, as_json, run.folder)


@app.command()
def evaluate(
    env_id: EnvId,
    settings: Settings = None,
    workload: WorkloadFile = None,
    columns: Columns = None,
    policy: Annotated[
        list[Path] | None, typer.Option(help="A run folder or policy file, in place of the shipped policy. Repeatable.")
    ] = None,
    episodes: Episodes = None,
    seed: Seed = 0,
    out: Annotated[Path | None, typer.Option(help="A folder for the results and plots.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in that folder.")] = False,
    as_json: AsJson = False,
) -> None:
    """Compare the shipped policy, or your own, with the baselines. A workload is replayed whole."""
    if out is not None and (out / "results.json").exists() and not overwrite:
        raise FileExistsError(f"{out} already holds results. Choose another folder, or pass --overwrite.")
    env_kwargs = jobs.standard_settings(env_id, _env_kwargs(settings, workload, columns))
    policies = {str(path): pace_algos.load_policy(path, gym.make_vec(env_id, **env_kwargs)) for path in policy or []}
    report = jobs.compare(policies, env_id, episodes=episodes, seed=seed, env_kwargs=env_kwargs, progress_bar=True)
    show(report, as_json, out)


@app.command()
def reproduce(
    experiment: Annotated[str, typer.Argument(metavar="|".join(jobs.EXPERIMENTS))],
    quick: Annotated[bool, typer.Option("--quick", help="A small trial run; its figures mean little.")] = False,
    seed: Seed = 0,
    out: Annotated[Path | None, typer.Option(help="The working folder; by default one under runs/.")] = None,
    processes: Annotated[int | None, typer.Option(help="Runs at a time; by default one for each core.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster to run on.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a published experiment. Run it again to resume."""
    out = out or Path("runs", f"reproduce-{experiment}{'-quick' if quick else ''}-seed{seed}")
    with redirect_stdout(sys.stderr):
        report = jobs.reproduce(
            experiment, out, seed=seed, quick=quick, processes=processes, cluster=cluster, progress_bar=True
        )
    show(report, as_json, out)
