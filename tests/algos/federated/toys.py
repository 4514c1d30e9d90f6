"""Small clients whose results can be worked out by hand, and small data sets in the real file formats."""

import copy
import gzip

import numpy as np
import torch
from torch import nn

from pace_algos.federated import Score, SupervisedTrainer, Trainer


def point(*values):
    """A model that is only its weights."""
    return nn.ParameterList([torch.tensor(values, dtype=torch.float32)])


class Bowl(Trainer):
    """F(w) = floor + ½‖w − centre‖², with `steps` gradient steps a round."""

    def __init__(self, centre, samples=1, rate=0.5, steps=1, floor=1.0):
        self.centre = torch.tensor(centre, dtype=torch.float32).reshape(-1)
        self.model = point(*[0.0] * len(self.centre))
        self.samples, self.rate, self.steps, self.floor = samples, rate, steps, floor

    def prepare(self, round):
        self.round = round.number
        return self.samples

    def fit(self, kept):
        for _ in range(self.steps):
            self.model[0].data.lerp_(self.centre, self.rate)
            if self.after_step:
                self.after_step(self.rate)
        return {}

    def loss(self):
        return self.floor + 0.5 * (self.model[0] - self.centre).square().sum().item()

    def score(self):
        return Score(self.loss(), self.samples)


def classifiers(clients=3, normalised=False, **options):
    """A network, and trainers that each see mostly one of three classes."""
    torch.manual_seed(0)
    middle = [nn.BatchNorm1d(8), nn.Dropout(0.1)] if normalised else []
    model = nn.Sequential(nn.Linear(2, 8), *middle, nn.ReLU(), nn.Linear(8, 3))
    centres = torch.tensor([[2.0, 0.0], [-1.0, 2.0], [-1.0, -2.0]])
    trainers = []
    for client in range(clients):
        labels = torch.cat([torch.full((30 + 10 * client,), client % 3), torch.arange(6) % 3])
        tests = torch.arange(30) % 3
        train, test = ((centres[wanted] + 0.4 * torch.randn(len(wanted), 2), wanted) for wanted in (labels, tests))
        settings = {"local_steps": 5, "batch_size": 8, **options}
        trainers.append(SupervisedTrainer(copy.deepcopy(model), train, test, **settings))
    return model, trainers


def flat(model):
    return torch.cat([value.flatten().float() for value in model.state_dict().values()])


def striped_images(count, shape=(1, 28, 28), seed=0):
    """Noise with two bright rows that give the label away."""
    labels = np.arange(count, dtype=np.uint8) % 10
    pixels = np.random.default_rng(seed).integers(60, size=(count, *shape), dtype=np.uint8)
    for image, label in zip(pixels, labels, strict=True):
        image[:, 4 + 2 * label : 6 + 2 * label] = 255
    return pixels, labels


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_idx(folder, train=200, test=50, zipped=True):
    folder.mkdir(parents=True, exist_ok=True)
    for prefix, count in (("train", train), ("t10k", test)):
        pixels, labels = striped_images(count, seed=count)
        for name, array in ((f"{prefix}-images-idx3-ubyte", pixels[:, 0]), (f"{prefix}-labels-idx1-ubyte", labels)):
            data = idx_bytes(array)
            (folder / (name + ".gz" * zipped)).write_bytes(gzip.compress(data, 1) if zipped else data)
    return folder


def write_cifar(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for seed, name in enumerate([*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]):
        pixels, labels = striped_images(20, (3, 32, 32), seed)
        (folder / f"{name}.bin").write_bytes(np.column_stack([labels, pixels.reshape(20, -1)]).tobytes())
    return folder


def write_sample(folder):
    folder.mkdir(parents=True, exist_ok=True)
    pixels, labels = striped_images(50)
    rows = np.column_stack([pixels.reshape(50, -1), labels])[np.argsort(labels, kind="stable")]
    np.savetxt(folder / "mnist_5k.csv.gz", rows, "%d", ",")
    return folder
