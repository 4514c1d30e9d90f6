"""Export the shipped offloading policy once, then place tasks from your own measurements with ONNX Runtime."""

import json

import onnxruntime

from pace_algos import export_onnx
from pace_envs.offload import LiveSite, Target, live_observation

export_onnx("MEC-Offload-MO-v0", "policy.onnx", overwrite=True)  # Or: pace export MEC-Offload-MO-v0

# From here on, a scheduler needs neither torch nor the simulator.
session = onnxruntime.InferenceSession("policy.onnx")
layout = json.loads(session.get_modelmeta().custom_metadata_map["layout"])
site = LiveSite(tasks_per_second=2, mean_cycles=3e9, mean_bits=3e6, device_capacity=5e9, **layout)
targets = {
    "the device": Target(freq=0.5e9),
    "the cloud": Target(freq=4e9, queued=[6e9, 2e9, 5e9], rate=4e7),
    "the busy edge server": Target(freq=2e9, queued=[4e9, 9e9], rate=1e8),
    "the idle edge server": Target(freq=2e9, rate=8e7),
}
device, cloud, *edges = targets.values()

for preference in (0.05, 0.9):
    seen = live_observation(site, cycles=4e9, bits=4e6, device=device, cloud=cloud, edges=edges, preference=preference)
    [[action]] = session.run(["action"], {key: values[None] for key, values in seen.items()})
    print(f"With a weight of {preference} on latency, the task goes to {list(targets)[action]}.")
