"""Train your own torch model over four clients, each of which sees a different part of the problem."""

import copy

import torch
from torch import nn

from pace_algos.federated import Method, SupervisedTrainer, dirichlet_partition, train_federated

torch.manual_seed(0)
points = torch.randn(5000, 2)
sectors = ((torch.atan2(*points.T) + torch.pi) * 3 / torch.pi).long().clamp(max=5)
test = points[4000:], sectors[4000:]
shares = dirichlet_partition(sectors[:4000], clients=4, alpha=0.3)
start = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 6))

for method in (Method("fedavg"), Method("adm"), Method("fedavg", server_momentum=0.7, bits=4)):
    trainers = [
        SupervisedTrainer(copy.deepcopy(start), (points[share], sectors[share]), test, local_steps=10)
        for share in shares
    ]
    last = train_federated(copy.deepcopy(start), trainers, 15, method, score_every=15)[-1]
    print(f"{method}: accuracy {last['quality']:.1%} from {last['uploads']} uploads, {last['uplink_bytes']:,} bytes")
