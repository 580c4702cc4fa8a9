"""Small classic data sets. Each call returns a fresh pandas object."""

from importlib.resources import files

import pandas as pd

__all__ = [
    "darwin",
    "engel",
    "faithful",
    "galaxies",
    "huron",
    "iris",
    "longley",
    "newcomb",
    "orange",
    "sleepstudy",
    "stackloss",
    "stars",
]


def _read(name: str) -> pd.DataFrame:
    with files(__name__).joinpath(f"{name}.csv").open() as file:
        return pd.read_csv(file)


def darwin() -> pd.Series:
    """Height of a cross-fertilised plant less its self-fertilised pair's, for 15 pairs.

    In eighths of an inch. Darwin's data, as analysed by Box and Tiao (1973),
    *Bayesian Inference in Statistical Analysis*, chapter 3.
    """
    return _read("darwin")["height_difference"]


def newcomb() -> pd.Series:
    """Newcomb's 66 passage times of light (1882), in nanoseconds above 24,800.

    Two are gross outliers. From Stigler (1973), *JASA* 68, 872-879, by way of R's MASS.
    """
    return _read("newcomb")["passage_time"]


def stackloss() -> pd.DataFrame:
    """21 days of a plant that oxidises ammonia: air_flow, water_temp, acid_conc, stack_loss.

    From Brownlee (1965), *Statistical Theory and Methodology in Science and Engineering*,
    by way of R.
    """
    return _read("stackloss")


def stars() -> pd.DataFrame:
    """47 stars of the cluster CYG OB1: log_temperature, log_light. Four have high leverage.

    C. Doom's data, from Rousseeuw and Leroy (1987), *Robust Regression and Outlier
    Detection*, p. 27, by way of R's robustbase.
    """
    return _read("stars")


def iris() -> pd.DataFrame:
    """150 irises: sepal_length, sepal_width, petal_length, petal_width (cm) and species.

    Anderson's data, from Fisher (1936), *Annals of Eugenics* 7, 179-188, by way of R.
    """
    return _read("iris")


def faithful() -> pd.DataFrame:
    """272 eruptions of Old Faithful: their length (eruptions) and the waiting time, in minutes.

    From Härdle (1991), *Smoothing Techniques with Implementation in S*, by way of R.
    """
    return _read("faithful")


def galaxies() -> pd.Series:
    """The velocities, in km/s, of 82 galaxies in the Corona Borealis region.

    Measured by Postman, Huchra and Geller (1986), *Astronomical Journal* 92, 1238-1247, as
    analysed by Roeder (1990), *JASA* 85, 617-624, by way of R's MASS. The 78th value is 26,960:
    MASS has 26,690, which its documentation notes is a typing error.
    """
    return _read("galaxies")["velocity"]


def huron() -> pd.DataFrame:
    """The level of Lake Huron in feet, by year, from 1875 to 1972.

    From Brockwell and Davis (1991), *Time Series: Theory and Methods*, by way of R.
    """
    return _read("huron")


def orange() -> pd.DataFrame:
    """Five orange trees, each measured seven times: tree, age (days), circumference (mm).

    From Draper and Smith (1998), *Applied Regression Analysis*, by way of R.
    """
    return _read("orange")


def longley() -> pd.DataFrame:
    """US employment from 1947 to 1962, and six nearly collinear predictors of it.

    The columns are deflator, gnp, unemployed, armed_forces, population, year and employed.
    Longley's (1967) test of least squares, from the NIST Statistical Reference Datasets.
    """
    return _read("longley")


def sleepstudy() -> pd.DataFrame:
    """18 people on ten days of a sleep restriction study: reaction (ms), days, subject.

    The subject is an integer label, so write `C(subject)` in a formula. From Belenky and
    others (2003), *Journal of Sleep Research* 12, 1-12, by way of R's lme4.
    """
    return _read("sleepstudy")


def engel() -> pd.DataFrame:
    """235 Belgian households: annual income and food expenditure (foodexp), in francs.

    Engel's data, from Koenker and Bassett (1982), *Econometrica* 50, 43-61, by way of
    R's quantreg and statsmodels.
    """
    return _read("engel")
