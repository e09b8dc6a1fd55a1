"""Progression and death after a diagnosis of MGUS: probabilities, a contrast, and checks."""

from pathlib import Path

import numpy as np
import pandas as pd

import bayes_ms as bms


def main(folder: Path = Path("figures")) -> None:
    data = bms.Histories.from_wide(
        bms.datasets.mgus2(),
        bms.StateGraph.illness_death("MGUS", "PCM", "dead"),
        id="id",
        initial="MGUS",
        events={"PCM": ("ptime", "pstat"), "dead": ("futime", "death")},
        unit="months",
    ).to_unit("years")
    held_out = data.ids[::4]
    model = bms.Model(
        data.subset(data.ids.difference(held_out)),
        effects=bms.Effect("age + sex"),
        baseline=bms.Piecewise("duration"),
    )
    fit = model.fit(random_seed=1)

    patients = pd.DataFrame({"age": [60, 80], "sex": "F"}, index=["woman of 60", "woman of 80"])
    times = np.linspace(0, 20, 41)
    prediction = fit.predict(patients, times, draws=1000)
    print(prediction.summary("ever_entered").xs(10, level="time"))

    by_sex = fit.standardise(times=times, at={"sex": ["F", "M"]}, draws=200).difference("M", "F")
    print(by_sex.summary("time_in_state").xs(10, level="time"))

    scores = fit.score(data.subset(held_out), times=[5, 10])
    print(scores)

    figures = {
        "prior": model.prior(200, random_seed=1).predict(patients, times).plot(),
        "occupancy": prediction.plot(),
        "stacked": prediction.plot(kind="stacked"),
        "difference": by_sex.plot("time_in_state"),
        "check_occupancy": fit.check_occupancy(by="sex", random_seed=1).plot(),
        "check_hazards": fit.check_hazards(clock="duration", random_seed=1).plot(),
        "check_events": fit.check_events(by="age").plot(),
        "check_sharing": fit.check_sharing(random_seed=1).plot(),
        "calibration": scores.plot(),
    }
    folder.mkdir(exist_ok=True)
    for name, axes in figures.items():
        axes[0].figure.savefig(folder / f"prediction_{name}.png", dpi=120)


if __name__ == "__main__":
    main()
