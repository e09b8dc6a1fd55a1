"""Does a heart transplant lower mortality? It must count only from the day that it happens."""

from pathlib import Path

import bayes_ms as bms

data = bms.Histories.from_intervals(
    bms.datasets.heart(),
    bms.StateGraph(["alive->dead"]),
    initial="alive",
    destination="event",
    states={1: "dead"},
    censored=0,
    unit="days",
)
print(data.audit("transplant"), end="\n\n")

model = bms.Model(data, "transplant + age + year + surgery", bms.Cox("time"))
print(model.mle().coefficients().round(3).to_string(), end="\n\n")
fit = model.fit(random_seed=1)
print(fit)

(figures := Path("figures")).mkdir(exist_ok=True)
fit.plot_hazard_ratios(delta={"age": 10}).figure.savefig(figures / "transplant.png")
