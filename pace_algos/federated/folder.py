"""A federated run's folder, from which it resumes."""

import csv
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pace_algos.common.files import atomic_path, locked, read_json, refuse_other_run, to_json, write_json
from pace_algos.federated.messages import Arrays, pack, unpack
from pace_algos.federated.server import Server

PLAN_FILE, STATE_FILE, ROUNDS_FILE = "federation.json", "state.safetensors", "rounds.csv"


class Folder:
    """Keeps the last finished round. All of it is in one file, so that no interruption can mix two rounds.

    Attributes:
        states: What each in-process client remembers, by name.
    """

    def __init__(self, path: Path | None, server: Server):
        self.path, self.server = path, server
        self.states: dict[str, Arrays] = {}

    def save(self) -> None:
        server = self.server
        # A round in which nobody trained is tried again on resuming.
        if self.path is None or not (server.history[-1]["trained"] or server.rounds_done == server.rounds):
            return
        ledger = {"history": server.history, "clients": list(self.states)}
        arrays = {"ledger": np.frombuffer(json.dumps(ledger).encode(), dtype=np.uint8), **server.state()}
        for index, state in enumerate(self.states.values()):
            arrays |= {f"{index}/{key}": value for key, value in state.items()}
        with atomic_path(self.path / STATE_FILE) as partial:
            partial.write_bytes(pack({**arrays, "checksum": _checksum(arrays)}))
        self._write_rounds(self.path)

    def _write_rounds(self, path: Path) -> None:
        rows = [row | {"problems": " | ".join(row["problems"])} for row in self.server.history]
        with atomic_path(path / ROUNDS_FILE) as partial, partial.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, [key for key in rows[0] if key != "scores"], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)

    def load(self, path: Path) -> None:
        try:
            arrays = unpack((path / STATE_FILE).read_bytes())
            if not np.array_equal(arrays.pop("checksum", -1), _checksum(arrays)):
                raise ValueError("its checksum is wrong")
            ledger = json.loads(arrays["ledger"].tobytes())
            self.server.restore(arrays, ledger["history"])
        except ValueError as error:
            raise ValueError(f"{path / STATE_FILE} is damaged: {error}. Delete it to start again.") from error
        self.states = {name: {} for name in ledger["clients"]}
        for key, value in arrays.items():
            index, slash, own_key = key.partition("/")
            if slash:
                self.states[ledger["clients"][int(index)]][own_key] = value
        self._write_rounds(path)


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        checksum = zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum))
    return checksum


@contextmanager
def opened(out: str | os.PathLike[str] | None, server: Server, about: Mapping[str, Any]) -> Iterator[Folder]:
    """Claim the folder `out` for this run, and bring `server` to its last round. With None, nothing is stored."""
    if out is None:
        yield Folder(None, server)
        return
    path = Path(out)
    own = {"method": server.method, "rounds": server.rounds, "seed": server.seed, "model": server.weights.layout}
    plan = json.loads(to_json({**about, **own, "initial_weights": zlib.crc32(server.vector.data)}))
    _refuse_other_contents(path, plan)
    with locked(path):
        write_json(path / PLAN_FILE, plan)
        folder = Folder(path, server)
        if (path / STATE_FILE).exists():
            folder.load(path)
        yield folder


def _refuse_other_contents(path: Path, plan: dict[str, Any]) -> None:
    if (path / PLAN_FILE).exists():
        earlier = read_json(path / PLAN_FILE, "method", "rounds", "seed", "model")
        refuse_other_run(path, earlier, plan, keys=plan | earlier)
    elif path.exists() and any(not file.name.startswith(".") for file in path.iterdir()):
        raise FileExistsError(f"{path} is not empty and is not a federated run's folder. Choose another folder.")
