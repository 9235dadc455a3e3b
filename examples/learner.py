"""Rank 0 fits a linear model and publishes its weights. The others act with the newest they have.

rml-cli run --local-daemons 2 --per-node 2 -- python examples/learner.py
"""

import numpy as np

import rml

INPUTS, OUTPUTS, STEPS, BATCH = 32, 1024, 60, 64
EXPERIENCE = 1  # a tag
TRUTH = np.random.default_rng(0).normal(size=(INPUTS, OUTPUTS))  # what the actors observe


def learn(client):
    weights = np.zeros_like(TRUTH)
    for step in range(STEPS + 1):
        # Retained, so an actor that starts late begins with these.
        client.publish_obj("weights", {"step": step, "weights": weights}, retain=True)
        if step < STEPS:
            inputs, outputs = client.recv(EXPERIENCE).obj()
            weights += 0.3 * inputs.T @ (outputs - inputs @ weights) / BATCH


def act(client, learner, random):
    model, skipped = {"weights": np.empty_like(TRUTH)}, 0
    # With keep=1 a slow actor skips to the newest weights, and never holds up the learner.
    with client.subscribe("weights", keep=1) as updates:
        for update in updates:
            skipped += update.missed
            if update.obj(into=model)["step"] == STEPS:
                break
            inputs = random.normal(size=(BATCH, INPUTS))
            client.send_obj(learner, EXPERIENCE, [inputs, inputs @ TRUTH])
    return {"error": float(np.abs(model["weights"] - TRUTH).max()), "skipped": skipped}


with rml.connect() as client:
    world = client.world()
    if world.rank == 0:
        learn(client)
        reports = world.gather_obj(None)[1:]  # its last weights are retained only while it lives
        client.purge(client.name)  # experience that came too late
        error = max(report["error"] for report in reports)
        print(f"{len(reports)} actors have the weights of step {STEPS}, within {error:.0e}")
        print("updates that each skipped:", [report["skipped"] for report in reports])
    else:
        report = act(client, world.members[0], np.random.default_rng(world.rank))
        client.flush()
        world.gather_obj(report)
