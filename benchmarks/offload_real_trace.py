"""The shipped policy and Greedy on the Azure LLM inference trace, with Greedy's reference values as a check.

Usage: python benchmarks/offload_real_trace.py AzureLLMInferenceTrace_conv.csv

The trace is from https://github.com/Azure/AzurePublicDataset (CC BY 4.0; Patel et al., "Splitwise", ISCA 2024).
"""

import sys

import gymnasium as gym

from pace_algos import Greedy, evaluate, load_pretrained
from pace_algos.families.offload.tables import detail_table

SITE = {"edges": [2e9] * 6, "cloud_freq": 4e9, "local_freq": 0.5e9, "uplink_rate": 1e8}
# Seconds and joules per task, from an independent prototype of the model.
GREEDY_REFERENCE = {0.1: (10.63, 3.813e-3), 0.5: (4.773, 5.173e-3), 0.9: (4.562, 8.043e-3)}

if __name__ == "__main__":
    columns = {"time": "TIMESTAMP", "size": "ContextTokens"}
    env = gym.make("MEC-Offload-MO-v0", workload=sys.argv[1], workload_columns=columns, load=0.8, **SITE)
    policies = {"Shipped policy": load_pretrained(env), "Greedy": Greedy(env)}
    results = {name: evaluate(policy, env, episodes=10) for name, policy in policies.items()}
    shipped = results["Shipped policy"]
    print(detail_table(results).markdown())
    print(
        f"Cost ratio {shipped.cost_ratio:.3f}; by weight:", *(f"{one.mean:.3f}" for one in shipped.cost_ratio_by_weight)
    )
    for row in results["Greedy"].by_weight:
        if row["weight"] in GREEDY_REFERENCE:
            seconds, joules = GREEDY_REFERENCE[row["weight"]]
            errors = row["mean_seconds"].mean / seconds - 1, row["mean_joules"].mean / joules - 1
            print(
                f"Greedy at w = {row['weight']}, off the reference: latency {errors[0]:+.2%}, energy {errors[1]:+.2%}"
            )
            assert max(map(abs, errors)) < 0.015
