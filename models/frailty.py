"""Do patients diagnosed with MGUS in the same year share a risk that age and sex leave over?"""

from pathlib import Path

import bayes_ms as bms

data = bms.Histories.from_wide(
    bms.datasets.mgus2(),
    bms.StateGraph.illness_death("MGUS", "PCM", "dead"),
    id="id",
    initial="MGUS",
    events={"PCM": ("ptime", "pstat"), "dead": ("futime", "death")},
    unit="months",
).to_unit("years")
# The year of diagnosis plays the part that a centre would. "id" gives each subject a frailty.
model = bms.Model(data, ["age + sex", bms.Frailty("dxyr")], bms.Piecewise("duration"))
fit = model.fit(random_seed=1)
print(fit)

(figures := Path("figures")).mkdir(exist_ok=True)
fit.plot_prior_and_posterior("frailty_sd")[0].figure.savefig(figures / "frailty_spread.png")
