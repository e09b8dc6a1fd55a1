"""How sceptical must one be to doubt that arm B lowers mortality in the myeloid trial?"""

from pathlib import Path

import bayes_ms as bms

FIGURES = Path("figures")


def main() -> None:
    data = bms.Histories.from_wide(
        bms.datasets.myeloid(),
        bms.StateGraph(["alive->dead"]),
        id="id",
        initial="alive",
        events={"dead": ("futime", "death")},
        unit="days",
    ).to_unit("years")
    fit = bms.Model(data, "trt + sex + flt3").fit(random_seed=1)
    print(fit.power_scale(), end="\n\n")

    opinions = {
        "sceptical": bms.Prior.hazard_ratio(0.8, 1.25),
        "enthusiastic": bms.Prior.hazard_ratio(0.4, 0.9),
        "pessimistic": bms.Prior.hazard_ratio(0.9, 1.5),
        "yearly cuts": bms.Piecewise(cuts=[1, 2, 3, 4]),
    }
    named = bms.sensitivity(fit, opinions, term="trt")
    print(named, end="\n\n")

    scales = (0.03, 0.05, 0.08, 0.12, 0.2, 0.4, 1.0)
    grid = bms.sensitivity(fit, {s: bms.Prior("Normal", sigma=s) for s in scales}, term="trt")
    print(grid.tipping)

    FIGURES.mkdir(exist_ok=True)
    named.plot()[0].figure.savefig(FIGURES / "sensitivity_opinions.png")
    (panel,) = grid.plot()
    panel.set(xlabel="Prior SD of the log hazard ratio", ylabel="Hazard ratio")
    panel.figure.savefig(FIGURES / "sensitivity_grid.png")
    before_and_after = named.fits["sceptical"].plot_prior_and_posterior()
    before_and_after[0].figure.savefig(FIGURES / "sensitivity_prior_and_posterior.png")


if __name__ == "__main__":
    main()
