"""How does bilirubin bear on transplant and death in primary biliary cirrhosis, and when?"""

from pathlib import Path

import numpy as np

import bayes_ms as bms

visits = bms.datasets.pbcseq()
data = bms.Histories.from_wide(
    visits,
    bms.StateGraph.competing_risks(["transplant", "dead"]),
    id="id",
    initial="alive",
    events={"transplant": ("futime", "status", 1), "dead": ("futime", "status", 2)},
    censored=0,
    unit="days",
).to_unit("years")
bili = bms.Marker("log(bili) ~ day + (1 + day | id)", visits, time="day", unit="days")
model = bms.Model(data, ["age + trt", bms.Effect(bili.value, varying=bms.Spline("time"))])
fit = model.fit(random_seed=1)
print(fit, end="\n\n")

# One patient, as known after four years.
forecast = fit.predict(data.subset([2]), np.linspace(4, 12, 17), start=4, visits=visits)
print(forecast.summary("ever_entered").xs(8, level="time").round(3))

plots = {
    "doubling": fit.plot_varying(delta={"log(bili)": np.log(2)}),
    "association": fit.plot_association(),
    "trajectories": fit.plot_trajectory([None, 2, 6]),
    "checks": fit.plot_marker_checks(),
    "forecast": forecast.plot_markers(),
    "risks": forecast.plot(),
}
(figures := Path("figures")).mkdir(exist_ok=True)
for name, axes in plots.items():
    axes[0].figure.savefig(figures / f"joint_{name}.png")
