"""What follows from a joint fit, against brute-force integration over the random effects."""

import numpy as np
import pandas as pd
import pytest
from joint_cohorts import FORMULA, pbc, pbc_fit, rising, simulated
from numpy.testing import assert_allclose
from scipy import special, stats

import bayes_ms as bms

VISITS = bms.datasets.pbcseq()


class BruteForce:
    """One subject under the first draw, on a dense grid of intercepts, slopes and times."""

    def __init__(self, subject, until):
        fit, rows = pbc_fit(), VISITS[VISITS["id"] == subject]
        draw = {name: own.values[0, 0] for name, own in fit.idata["posterior"].items()}
        sd, rho = draw["marker_sd"], 2 * draw["marker_partial"][0] - 1
        covariance = np.outer(sd, sd) * [[1, rho], [rho, 1]]
        grid = np.stack(
            np.meshgrid(np.linspace(-3, 5, 161), np.linspace(-0.8, 1.2, 201)), -1
        ).reshape(-1, 2)
        self.level, self.slope = grid.T[:, :, None]
        seen = rows[rows["day"] / 365.25 <= until]
        fitted = self.level + self.slope * (seen["day"].to_numpy() / 365.25)
        self.log_weight = (
            stats.multivariate_normal(draw["marker_coefficient"], covariance).logpdf(grid)
            + stats.norm.logpdf(np.log(seen["bili"].to_numpy()), fitted, draw["marker_sigma"]).sum(
                axis=1
            )
            + np.log(0.05 * 0.01)
        )
        means = VISITS.groupby("id")[["age", "trt"]].first().mean()
        coefficients = draw["coefficient"].reshape(3, 2)
        self.alpha = coefficients[2]
        self.log_ratio = (rows[["age", "trt"]].iloc[0] - means).to_numpy() @ coefficients[:2]
        self.cuts = [np.array(own.cuts) for own in fit.model.freeze().baseline.values()]
        self.log_rates = np.split(draw["log_baseline"], [len(self.cuts[0]) + 1])

    def marker(self, times):
        return self.level + self.slope * times

    def rate(self, k, times):
        baseline = self.log_rates[k][np.searchsorted(self.cuts[k] + 1e-9, times)]
        centred = self.marker(times) - np.log(VISITS["bili"]).mean()
        return np.exp(baseline + self.log_ratio[k] + self.alpha[k] * centred)

    def steps(self, start, stop):
        """Each cause's integrated intensity over short steps."""
        edges = np.unique(
            np.clip([*np.linspace(start, stop, 300), *np.concatenate(self.cuts)], start, stop)
        )
        return np.array(
            [self.rate(k, (edges[1:] + edges[:-1]) / 2) * np.diff(edges) for k in (0, 1)]
        )


@pytest.mark.parametrize("subject", [1, 2, 5, 10])
def test_the_marginal_likelihood(subject):
    last = VISITS[VISITS["id"] == subject].iloc[0]
    brute, exit = BruteForce(subject, np.inf), last["futime"] / 365.25
    events = -brute.steps(0, exit).sum(axis=(0, 2))
    if last["status"]:
        events += np.log(brute.rate(last["status"] - 1, np.array([exit]))[:, 0])
    whole, markers = (special.logsumexp(brute.log_weight + own) for own in (events, 0))
    ours = [pbc_fit().log_likelihood([subject], of=of)[0, 0, 0] for of in ("all", "events")]
    assert_allclose(ours, [whole, whole - markers], atol=2e-3)


@pytest.mark.parametrize(("subject", "start"), [(2, 3), (6, 0), (11, 5)])
def test_a_dynamic_prediction(subject, start):
    brute, end = BruteForce(subject, start), start + 4
    weights = special.softmax(brute.log_weight - brute.steps(0, start).sum(axis=(0, 2)))
    steps = brute.steps(start, end)
    total = steps.sum(axis=0)
    leaving = np.exp(total - total.cumsum(axis=1)) * -np.expm1(-total)
    incidence = (leaving * steps / total).sum(axis=2) @ weights
    prediction = pbc_fit().predict(
        pbc().subset([subject]), [end], start=start, visits=VISITS, draws=4
    )
    assert_allclose(prediction.occupancy[0, 0, 0, 0], [1 - incidence.sum(), *incidence], atol=5e-4)
    assert_allclose(prediction.ever_entered[0, 0, 0, 0, 1:], incidence, atol=5e-4)
    forecast = prediction.markers().iloc[0]
    assert forecast["lower"] < brute.marker(end)[:, 0] @ weights < forecast["upper"]
    assert forecast["estimate"] == pytest.approx(brute.marker(end)[:, 0] @ weights, abs=0.15)


def test_a_new_subject_needs_only_a_row_and_no_later_measurement_is_used():
    own = VISITS.query("id == 2")
    row, options = own[["age", "trt"]].iloc[0].to_dict(), dict(times=[5, 7], start=3, draws=8)
    known = pbc_fit().predict(pbc().subset([2]), visits=VISITS, **options)
    changed = own.assign(bili=own["bili"].where(own["day"] < 3 * 365.25, -1))[["day", "bili"]]
    new = pbc_fit().predict(row, visits=changed, **options)
    assert_allclose(new.occupancy, known.occupancy, atol=1e-9)
    unmeasured = pbc_fit().predict(row, **options)
    widths = [own.markers().eval("upper - lower").iloc[0] for own in (new, unmeasured)]
    assert widths[0] < 0.7 * widths[1]
    assert len(new.plot_markers()) == 1


def test_simulation_agrees_with_prediction_and_generates_markers():
    fit, row = pbc_fit(), dict(age=55, trt=1)
    data, visits = fit.simulate(row, n=20_000, visits=[0, 2], censor=6, draw=0, random_seed=1)
    shares = data.summary()["events"] / 20_000
    assert_allclose(shares, fit.predict(row, [6], draws=4).occupancy[0, 0, 0, 0, 1:], atol=0.01)
    first = fit.idata["posterior"].isel(chain=0, draw=0)
    at_entry = visits.query("day == 0")["log(bili)"]
    assert at_entry.mean() == pytest.approx(first["marker_coefficient"].values[0], abs=0.025)
    assert at_entry.std() == pytest.approx(
        np.hypot(first["marker_sd"].values, first["marker_sigma"].values)[0], rel=0.02
    )
    data, visits = fit.simulate(random_seed=1)
    again = fit.model.freeze().replace(data=data, visits=visits)
    assert again.design.markers.rough_estimates[0][1] == pytest.approx(0.19, abs=0.05)


def test_scores_at_a_landmark_improve_on_baseline_covariates():
    data = pbc().subset(range(1, 101))
    joint = pbc_fit().score(data, [5], start=2, visits=VISITS, draws=4).summary()
    plain = bms.Model(pbc(), "age + trt").mle().score(data, [5], start=2).summary()
    assert joint.loc[(5, "dead"), "auc"] > plain.loc[(5, "dead"), "auc"] + 0.1
    assert joint.loc[(5, "dead"), "brier"] < plain.loc[(5, "dead"), "brier"]


def test_marker_checks_pass_on_the_right_scale_and_fail_on_the_wrong_one():
    def misses(fit):
        table = fit.check_marker(level=0.99)
        return ((table["observed"] < table["lower"]) | (table["observed"] > table["upper"])).mean()

    data, visits = simulated({"alive->dead": lambda t, u, x: 0.1 * np.exp(rising(t, x))}, 300, 5)
    right, wrong = (
        bms.Model(data, ["trt", bms.Marker(formula, visits).value]).fit(random_seed=1)
        for formula in (FORMULA, FORMULA.replace("y", "exp(y)"))
    )
    assert misses(right) < 0.1 < 0.5 < misses(wrong)
    assert pbc_fit().marker_residuals()["residual"].std() == pytest.approx(0.88, abs=0.03)
    assert len(pbc_fit().plot_marker_checks()) == 3
    assert len(pbc_fit().plot_trajectory([None, 2])) == 2


def stated_fit(steps, beta):
    """A fit whose every draw has this association on each piece, and this mean trajectory."""
    df = pd.DataFrame(dict(id=[1, 2, 3], start=0, stop=[1, 3, 5], to="dead"))
    data = bms.Histories.from_intervals(df, bms.StateGraph(["alive->dead"]), initial="alive")
    visits = pd.DataFrame(
        dict(id=[1, 1, 2, 2, 3, 3], time=[0, 1, 0, 2, 0, 4], y=[-1, 1, 2, -2, 1, -1])
    )

    def at(value):
        return bms.Prior("Normal", mu=value, sigma=1e-9)

    marker = bms.Marker(
        "y ~ time + (1 | id)", visits, prior={"Intercept": at(beta[0]), "time": at(beta[1])}
    )
    prior = bms.Model(
        data, bms.Effect(marker.value, varying=bms.Piecewise(cuts=[2], smooth=False))
    ).prior(10, random_seed=0)
    prior.idata["prior"]["coefficient"][...] = steps
    return prior


def test_textbook_figures():
    ratios = stated_fit([0.2, 0.55], [1, 0.4]).hazard_ratios(times=[1.5, 3], delta=2)
    assert_allclose(ratios["estimate"], [1.492, 3.004], rtol=2e-4)
    fit = stated_fit([0.2, 0.5], [1, 0.4])
    assert_allclose(
        fit.marker_multiplier([1, 4]).loc["multiplier", "estimate"], [1.323, 3.669], rtol=2e-4
    )
    assert_allclose(fit.hazard_ratios(times=[1, 4])["estimate"], [1.221, 1.649], rtol=4e-4)
