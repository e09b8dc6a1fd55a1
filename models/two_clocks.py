"""Does mortality after MGUS follow attained age, or the time spent in a state?"""

from pathlib import Path

import bayes_ms as bms

data = bms.Histories.from_wide(
    bms.datasets.mgus2(),
    bms.StateGraph.illness_death("MGUS", "PCM", "dead"),
    id="id",
    initial="MGUS",
    events={"PCM": ("ptime", "pstat"), "dead": ("futime", "death")},
    unit="months",
    clocks={"age": bms.Clock("age", unit="years")},
).to_unit("years")
lexis = data.lexis("age", "duration")
print(lexis, end="\n\n")

fit = bms.Model(data, "sex", bms.Piecewise("duration") * bms.Spline("age")).fit(random_seed=1)
print(fit.convergence)
print(fit.rate_ratio("age", 85, 65).round(2).to_string())
print(fit.rate_ratio("duration", 0.25, 5).round(2).to_string())

(figures := Path("figures")).mkdir(exist_ok=True)
lexis.plot()[0].figure.savefig(figures / "two_clocks_lexis.png")
fit.plot_intensities(at={"age": 75, "duration": 2})[0].figure.savefig(figures / "two_clocks.png")
