"""Cox estimates on 100,000 start-stop rows with 5 covariates, call against call with lifelines."""

import importlib.util
import time

import measure
import numpy as np
import pandas as pd

import bayes_ms as bms

COLUMNS = [f"x{i}" for i in range(5)]


def rows(n):
    rng = np.random.default_rng(1)
    stops = rng.uniform(0.5, 1.5, (n // 5, 5)).cumsum(axis=1)
    df = pd.DataFrame(rng.normal(size=(n, 5)), columns=COLUMNS)
    df = df.assign(
        id=np.arange(n) // 5,
        stop=stops.ravel(),
        start=np.c_[0 * stops[:, 0], stops[:, :-1]].ravel(),
    )
    return df.assign(
        event=((np.arange(n) % 5 == 4) & (rng.logistic(size=n) < df["x0"] / 2)).astype(int)
    )


def ours(df):
    data = bms.Histories.from_intervals(
        df, bms.StateGraph(["alive->1"]), initial="alive", destination="event", censored=0
    )
    return bms.Model(data, " + ".join(COLUMNS), bms.Cox()).mle().coefficients()["estimate"].iloc[0]


def theirs(df):
    from lifelines import CoxTimeVaryingFitter

    return CoxTimeVaryingFitter().fit(df, id_col="id", event_col="event").params_["x0"]


def timed(function, df):
    function(df.head(1000))
    began = time.perf_counter()
    estimate = function(df)
    return dict(seconds=time.perf_counter() - began, estimate=estimate)


def main():
    df, peers = rows(100_000), {}
    if importlib.util.find_spec("lifelines"):
        peers["lifelines"] = timed(theirs, df)
    else:
        print("lifelines is not installed: that peer is left out.")
    measure.report(__doc__, {"bayes_ms": timed(ours, df)}, peers)


if __name__ == "__main__":
    main()
