"""Which clock, and how much sharing, predict progression and death after MGUS?"""

from pathlib import Path

import bayes_ms as bms

FIGURES = Path("figures")


def main() -> None:
    graph = bms.StateGraph.illness_death("MGUS", "PCM", "dead")
    data = bms.Histories.from_wide(
        bms.datasets.mgus2(),
        graph,
        id="id",
        initial="MGUS",
        events={"PCM": ("ptime", "pstat"), "dead": ("futime", "death")},
        unit="months",
    ).to_unit("years")

    # The clock first, with the covariates held as they are.
    fits = {
        name: bms.Model(data, "age + sex", bms.Piecewise(clock)).fit(random_seed=1)
        for name, clock in {"since diagnosis": "time", "in the state": "duration"}.items()
    }
    clocks = bms.compare(fits, refit=True)
    print(clocks, end="\n\n")

    # Then the sharing of age's coefficients, with the baseline held as it is.
    best = fits[clocks.index[0]].model
    sharing = bms.compare_sharing(best, "age", refit=True)
    print(sharing, end="\n\n")
    print(bms.compare_sharing(best, "age", ic="aic"))

    FIGURES.mkdir(exist_ok=True)
    clocks.plot()[0].figure.savefig(FIGURES / "comparison_clocks.png")
    sharing.plot()[0].figure.savefig(FIGURES / "comparison_sharing.png")


if __name__ == "__main__":
    main()
