"""The engine that runs the server and all clients in this process."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn
from tqdm.auto import tqdm

from pace_algos.common.threads import using_threads
from pace_algos.federated.client import Client, Trainer
from pace_algos.federated.folder import opened, without_folders
from pace_algos.federated.method import Method
from pace_algos.federated.server import MAX_CLIENTS, Replies, Server
from pace_envs import checks


def train_federated(
    model: nn.Module,
    trainers: Sequence[Trainer] | Mapping[str, Trainer],
    rounds: int,
    method: Method | str = "fedavg",
    *,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    about: Mapping[str, Any] | None = None,
    score_every: int = 1,
    threads: int = 1,
    torch_threads: int | None = 1,
    until: Callable[[dict[str, Any]], bool] | None = None,
    progress_bar: bool = False,
) -> list[dict[str, Any]]:
    """Train `model` in place over the trainers' data, and return a row for each round.

    Args:
        trainers: One for each client, each with its own copy of the model. A mapping gives them names.
        out: A folder that keeps the last round. The same call resumes from it and another is refused, so seed torch
            before you build `model`.
        about: Plain data that tells this run from others, beside the arguments and the trainers' settings.
        score_every: Clients test the global model after this many rounds, and after the last.
        threads: How many clients train at a time. Above 1, a model with dropout does not repeat its results.
        torch_threads: Torch's threads for each of them; None leaves them as they are, which suits large models.
        until: Gets each round's row, and returns True to stop there.
    """
    method = Method(method) if isinstance(method, str) else method
    named = trainers if isinstance(trainers, Mapping) else {f"client {i}": one for i, one in enumerate(trainers)}
    named = without_folders(named)
    checks.integer("The number of clients", len(named), 1, MAX_CLIENTS)
    checks.integer("threads", threads, 1, MAX_CLIENTS)
    if len({id(model), *(id(trainer.model) for trainer in named.values())}) <= len(named):
        raise ValueError("Each trainer needs its own copy of the model: use copy.deepcopy(model).")
    server = Server(model, method, rounds, seed, score_every)
    about = {**(about or {}), "clients": {name: one.settings() for name, one in named.items()} if out else None}
    with (
        opened(out, server, about) as folder,
        using_threads(torch_threads),
        torch.random.fork_rng(devices=[]),
        ThreadPoolExecutor(threads) as pool,
    ):
        clients = {name: Client(trainer, method, index) for index, (name, trainer) in enumerate(named.items())}
        folder.states = {name: folder.states.get(name, {}) for name in clients}

        def train(name: str, message: bytes) -> bytes:
            reply, folder.states[name] = clients[name].train(message, folder.states[name])
            return reply

        def ask(answer: Callable[[str, bytes], bytes]) -> Replies:
            message = server.broadcast()

            def attempt(name: str) -> bytes | Exception:
                try:
                    return answer(name, message)
                except Exception as error:
                    return error

            return dict(zip(clients, (map if threads == 1 else pool.map)(attempt, clients), strict=True))

        done = server.rounds_done
        bar = tqdm(range(done, server.rounds), "Rounds", server.rounds, initial=done, disable=not progress_bar)
        for _ in bar:
            server.aggregate(ask(train))
            if server.wants_scores:
                server.record_scores(ask(lambda name, message: clients[name].score(message)))
                bar.set_postfix(quality=server.history[-1]["quality"], refresh=False)
            folder.save()
            if until and until(server.history[-1]):
                break
    return server.history
