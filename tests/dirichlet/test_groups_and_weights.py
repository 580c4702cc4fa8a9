import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lqspherical as lq

IRIS = lq.datasets.iris()
SEPALS = IRIS.iloc[:, :2]
FALSE_ALARM = 1e-4


def sample_theta(x, **options):
    return lq.sample_spatial_median(x, **({"random_seed": 0} | options)).posterior["theta"]


def assert_same_distribution(first, second):
    samples = (np.reshape(x.values, (-1, x.shape[-1])).round(6) for x in (first, second))
    assert stats.ks_2samp(*samples).pvalue.min() > FALSE_ALARM


@given(st.integers(0, 2**32 - 1), st.booleans())
def test_merging_rows_keeps_the_mean_and_variance_of_a_weighted_sum(seed, clustered):
    rng = np.random.default_rng(seed)
    size = 4000
    x, counts, survey = rng.integers(3, size=(3, 30)).astype(float)
    counts[0] = survey[0] = 1
    cluster = rng.integers(6, size=30) if clustered else None
    row_weights = lq.read_rows(x, counts=counts, weights=survey, cluster=cluster).weights
    positions, merged = row_weights.merge_duplicates(x[:, None])
    terms = (1 + x) * survey * counts.sum() / (counts @ survey)
    variance = (np.bincount(cluster, counts * terms) ** 2).sum() if clustered else counts @ terms**2
    sums = merged.draw(rng, size) @ (1 + x[positions])
    assert sums.mean() == pytest.approx(counts @ terms, abs=4.5 * np.sqrt(variance / size))
    assert sums.var() == pytest.approx(variance, rel=4.5 * np.sqrt(8 / size))


def test_two_groups_under_one_seed_are_independent():
    widths = IRIS.set_index("species")["sepal_width"]
    rows = np.sort(np.random.default_rng(0).normal(size=(2, 50)))
    for a, b in [rows, (widths["setosa"], widths["virginica"])]:
        assert (
            stats.pearsonr(sample_theta(a).values.ravel(), sample_theta(b).values.ravel()).pvalue
            > FALSE_ALARM
        )


@pytest.mark.parametrize(
    "options",
    [{}, {"affine": True}, {"concentration": 5, "base": pm.Normal.dist([6, 3], 1)}, {"p": 1}],
)
def test_each_group_gets_its_own_independent_posterior(options):
    table = SEPALS.assign(kind=IRIS["species"], w=np.linspace(1, 9, 150)).sample(
        frac=1, random_state=0
    )
    together = sample_theta(table, by="kind", weights="w", draws=500, **options)
    assert together.dims == ("chain", "draw", "group", "feature")
    for name, rows in table.groupby("kind"):
        alone = sample_theta(rows.drop(columns="kind"), weights="w", draws=500, **options)
        assert_same_distribution(together.sel(group=name), alone)
    assert stats.pearsonr(*together.values[..., :2, 0].reshape(-1, 2).T).pvalue > FALSE_ALARM


def test_copies_within_a_cluster_add_no_information():
    x = np.random.default_rng(0).normal(size=(40, 2))
    assert_same_distribution(
        sample_theta(x.repeat(5, axis=0), cluster=np.arange(200) // 5), sample_theta(x)
    )


def test_a_cluster_that_spans_groups_pairs_them():
    x = np.random.default_rng(0).normal(size=(15, 2))
    design = {"by": np.repeat(["before", "then"], 15), "cluster": np.tile(np.arange(15), 2)}
    change = sample_theta(np.vstack([x, x + np.array([1, 2])]), **design).diff("group")
    assert_allclose(change, np.broadcast_to([1, 2], change.shape), atol=1e-5)


def test_survey_weights_undo_a_biased_sample():
    rng = np.random.default_rng(0)
    population = rng.normal(size=(4000, 2))
    chance = np.where(population[:, 0] > 0, 0.4, 0.1)
    taken = rng.random(4000) < chance
    weighted = sample_theta(population[taken], weights=1 / chance[taken])
    assert lq.credible_ellipsoid(weighted).tail_probability(0) > FALSE_ALARM
    assert lq.credible_ellipsoid(sample_theta(population[taken])).tail_probability(0) == 0
    assert_allclose(
        sample_theta(population[taken], weights=1e6 / chance[taken]), weighted, atol=1e-6
    )


def test_equal_survey_weights_are_no_weights():
    assert_array_equal(sample_theta(SEPALS, weights=np.full(150, 10)), sample_theta(SEPALS))


def test_the_estimate_is_labelled_when_the_data_are():
    plain = lq.spatial_median(SEPALS.to_numpy())
    assert isinstance(plain, np.ndarray)
    assert lq.spatial_median(SEPALS).to_dict() == dict(zip(SEPALS, plain, strict=True))
    medians = lq.spatial_median(IRIS, by="species", p=1)
    assert medians.to_dict() == IRIS.groupby("species").median().to_dict()
    u = pd.DataFrame([[0, 0], [0.5, 0]], ["center", "long"], SEPALS.columns)
    both = lq.spatial_median(SEPALS, by=IRIS["species"], u=u)
    assert_array_equal(both.loc["setosa", "long"], lq.spatial_median(SEPALS[:50], u=[0.5, 0]))


@pytest.mark.parametrize(
    "entry",
    [
        lq.spatial_median,
        lambda x, **options: sample_theta(x, draws=5, **options),
        lambda x, **options: lq.affine_frame(x, **options).edges,
        lambda x, **options: lq.ExactQuantilePosterior(x, **options).interval(),
        lambda x, **options: lq.median_normal_limit(x, **options).cov,
        lambda x, **options: lq.models.spatial_median(x, **options).coords["row"],
        lambda x, **options: lq.models.dp_mixture(x, **options)["x_observed"].type.shape,
    ],
)
def test_incomplete_rows_are_dropped_only_on_request(entry):
    incomplete = SEPALS.mask(np.arange(300).reshape(150, 2) % 71 == 0)
    with pytest.warns(UserWarning, match="Dropped 5 of 150 rows"):
        assert_array_equal(entry(incomplete, missing="drop"), entry(incomplete.dropna()))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"cluster": np.arange(150) // 50}, "Too few clusters"),
        ({"cluster": np.arange(150) % 6, "p": 1}, "Too few clusters.*requires 7"),
        ({"cluster": np.maximum(np.arange(150), 99)}, "Too few clusters"),
        ({"weights": 2.0 ** np.arange(150)}, "Too few rows.*number is 3,"),
        ({"weights": np.arange(150) - 1}, "weights is negative"),
        ({"weights": np.arange(150) > 49, "by": IRIS["species"]}, "group 'setosa' has zero weight"),
        ({"cluster": np.arange(149)}, "numbers of rows differ"),
        ({"cluster": [None] + 149 * ["a"]}, "cluster has missing values"),
        ({"by": "sepal_widht"}, "Did you mean 'sepal_width'"),
        ({"by": ["south", "South"] * 75}, "equal after"),
    ],
)
def test_bad_designs_are_rejected_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        lq.sample_spatial_median(SEPALS, **options)
