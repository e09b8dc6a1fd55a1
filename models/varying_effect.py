"""Does age at diagnosis of MGUS matter more for late deaths than for early ones?"""

from pathlib import Path

import bayes_ms as bms

data = bms.Histories.from_wide(
    bms.datasets.mgus2(),
    bms.StateGraph(["alive->dead"]),
    id="id",
    initial="alive",
    events={"dead": ("futime", "death")},
    unit="months",
).to_unit("years")
fit = bms.Model(data, ["sex", bms.Effect("age", varying=bms.Spline("time"))]).fit(random_seed=1)
print(fit.hazard_ratios("age", times=[0.5, 5, 15], delta=10).round(2).to_string())
print(fit.contrast("age", "alive->dead", "alive->dead", time=(15, 0.5), delta=10).round(2))
bases = bms.basis_sensitivity(fit, "age", delta=10)
print(bases.table.round(2).to_string())

(figures := Path("figures")).mkdir(exist_ok=True)
fit.plot_varying(delta={"age": 10})[0].figure.savefig(figures / "varying_effect.png")
bases.plot()[0].figure.savefig(figures / "varying_effect_bases.png")
