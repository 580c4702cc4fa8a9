"""A quick, seeded subset of benchmarks/sweep.py."""

from itertools import islice

import pytest
import sweep
import sweep_properties
from sweep_cases import generate_cases

import lqspherical as lq

TABLE_COUNT = 8
EVERY_TABLE = [check for check, interval in sweep_properties.PROPERTIES.items() if interval <= 2]


@pytest.fixture(scope="module")
def cases():
    return list(islice(generate_cases(seed=1, max_rows=150), TABLE_COUNT))


@pytest.mark.parametrize("check", EVERY_TABLE, ids=lambda check: check.__name__)
def test_a_property_holds_on_real_tables(check, cases):
    calls = [sweep.run_property(check, case) for case in cases]
    assert not [call for call in calls if call["outcome"] == "failed"]
    assert sum(call["outcome"] == "passed" for call in calls) >= TABLE_COUNT / 2


def test_a_wrong_summary_fails_the_sweep(cases, monkeypatch):
    summarize = lq.MarginalPosterior.summary

    def summarize_with_bias(posterior):
        table = summarize(posterior)
        return table.assign(median=table["median"] + table["sd"] / 4)

    monkeypatch.setattr(lq.MarginalPosterior, "summary", summarize_with_bias)
    assert sweep.run_property(sweep_properties.check_least_squares, cases[0])["outcome"] == "failed"


def test_an_exception_from_another_library_fails_the_sweep(cases):
    assert sweep.run_property(lambda case: case.data["absent"], cases[0])["outcome"] == "failed"
    assert sweep.run_property(lambda case: float("text"), cases[0])["outcome"] == "failed"
