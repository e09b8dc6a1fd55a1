"""Do age and sex act alike on progression and on death, after a diagnosis of MGUS?"""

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
print(data, end="\n\n")

(figures := Path("figures")).mkdir(exist_ok=True)
data.plot().figure.savefig(figures / "illness_death_graph.png")

# One coefficient for all the exits of a state, and then one for each destination.
for by in ("source", "transition"):
    model = bms.Model(data, bms.Effect("age + sex", by=by), bms.Piecewise("duration"))
    fit = model.fit(random_seed=1)
    print(f"By {by}. {fit.convergence}")
    print(fit.hazard_ratios(delta={"age": 10}).round(2).to_string(), end="\n\n")
    fit.plot_hazard_ratios(delta={"age": 10}).figure.savefig(figures / f"illness_death_{by}.png")

print("Ten years of age, on death against on progression:")
print(fit.contrast("age", "MGUS->dead", "MGUS->PCM", delta=10).round(2))
fit.plot_intensities()[0].figure.savefig(figures / "illness_death_intensities.png")
