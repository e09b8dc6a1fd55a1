"""Real data sets for examples, as R's survival package (3.8-12) holds them.

They are under that package's licence, LGPL (>= 2), and not under this project's. See README.md and
LICENSE beside this file. Each call returns a fresh data frame.
"""

from importlib import resources

import pandas as pd

__all__ = ["heart", "mgus2", "myeloid", "pbcseq"]


def mgus2() -> pd.DataFrame:
    """1,384 Mayo Clinic patients with monoclonal gammopathy, in months since diagnosis.

    `ptime` and `pstat` give progression to plasma cell malignancy, `futime` and `death` give death.
    `age`, `sex`, `dxyr` (year), `hgb`, `creat` and `mspike` were recorded at diagnosis; the last
    three have missing values. Nine patients progress and die in the same month.

    Kyle et al. (2002), N Engl J Med 346:564-569. From R's survival package, LGPL (>= 2).
    """
    return _read("mgus2")


def pbcseq() -> pd.DataFrame:
    """1,945 visits of 312 Mayo Clinic patients with primary biliary cirrhosis, in days.

    `futime`, `status` (0 censored, 1 transplant, 2 dead), `trt` (0 or 1), `age` and `sex` repeat on
    each of a patient's rows. `day` is the visit's time since enrolment. The other columns are signs
    and laboratory values at the visit, such as `bili` (mg/dl); some have missing values.

    Murtaugh et al. (1994), Hepatology 20:126-134. From R's survival package, LGPL (>= 2).
    """
    return _read("pbcseq")


def heart() -> pd.DataFrame:
    """172 start-stop rows of 103 Stanford heart transplant candidates, in days since acceptance.

    `event` is death at `stop`, and `transplant` changes between a patient's rows. `age` is in years
    minus 48, `year` is that of acceptance counted from 1 November 1967, `surgery` is prior bypass.

    Crowley and Hu (1977), JASA 72:27-36. From R's survival package, LGPL (>= 2).
    """
    return _read("heart")


def myeloid() -> pd.DataFrame:
    """646 patients simulated from a trial in acute myeloid leukaemia, in days.

    `futime` and `death` give the end of follow-up. `crtime` (complete response), `txtime`
    (transplant) and `rltime` (relapse) are missing where there was no such event. `trt`, `sex` and
    `flt3` (mutation burden, A < B < C) are covariates.

    Le-Rademacher et al. (2018), Clin Trials 15:489-498. From R's survival package, LGPL (>= 2).
    """
    return _read("myeloid")


def _read(name: str) -> pd.DataFrame:
    with (resources.files(__name__) / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)
