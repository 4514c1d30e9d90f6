"""Federated training of any torch model: FedAvg, FedProx and ARLO's ADM, in process or on Flower."""

from pace_algos.federated.client import Client, Trainer
from pace_algos.federated.datasets import dirichlet_partition, load_images
from pace_algos.federated.images import CNN, MLP
from pace_algos.federated.in_process import train_federated
from pace_algos.federated.messages import Round, Score
from pace_algos.federated.method import Method
from pace_algos.federated.server import Server
from pace_algos.federated.supervised import SupervisedTrainer

__all__ = [
    "CNN",
    "MLP",
    "Client",
    "Method",
    "Round",
    "Score",
    "Server",
    "SupervisedTrainer",
    "Trainer",
    "dirichlet_partition",
    "load_images",
    "train_federated",
]
