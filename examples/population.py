"""Fits a drug's uptake and saturable removal to a population, with an ODE for each patient."""

import numpy as np
from support import PIPELINES

import gradpipe

PATIENTS, HOURS = 100, [0, 0.5, 1, 2, 4, 8, 12, 24]
TRUTH = {"uptake": 1.2, "removal": 0.9}


def main():
    model = gradpipe.compile(PIPELINES / "population.json")
    random = np.random.default_rng(0)
    truth = {"typical": np.log(list(TRUTH.values())), "own": random.normal(0, 0.25, (PATIENTS, 2))}
    levels = model.forward(truth | {"hours": HOURS, "seen": np.zeros((PATIENTS, len(HOURS)))}).outputs["blood"]
    data = {"hours": HOURS, "seen": random.normal(levels, 0.1)}

    job = model.minimize({"typical": np.log([0.5, 0.5]), "own": np.zeros((PATIENTS, 2))} | data, max_steps=300)

    for (name, true), fitted in zip(TRUTH.items(), np.exp(job.solution["typical"]), strict=True):
        print(f"{name} {fitted:.3f}, true {true}")
    print(f"the patients' own rates are off by {np.std(job.solution['own'] - truth['own']):.1%}")


if __name__ == "__main__":
    main()
