"""Every posterior, and a sample of the models, on real tables: what must hold on any data.

    uv run python benchmarks/sweep.py [--tables 300] [--jobs 2] [--only grid] [--output calls.csv]

A call passes, or is rejected by one of the package's own errors. Anything else is a failure: a
violated property, another library's exception or warning, or a call over the time limit.
"""

import argparse
import ast
import inspect
import re
import sys
import time
import traceback
import warnings
from itertools import islice
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed
from sweep_cases import generate_cases
from sweep_properties import PROPERTIES

import lqspherical as lq
from lqspherical.data.rounding import infer_resolution

#: Processor seconds for one property on one table, compilation included.
TIME_LIMIT_SECONDS = 60
PACKAGE_DIRECTORY = Path(lq.__file__).parent


def is_own_input_error(error):
    """Whether a ``raise`` statement in the package rejected an argument."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_own = Path(frame.filename).is_relative_to(PACKAGE_DIRECTORY)
    return isinstance(error, ValueError | TypeError) and is_own and frame.line.startswith("raise ")


def run_with_remedy(check, case):
    """Do as a user would: if ties are rejected, pass the arguments that the message names."""
    try:
        check(case)
    except lq.TiedDataError as error:
        arguments = re.findall(r"(resolution|censor_limits)=(\(.*?\)|[^,; ]+)", str(error))[:-1]
        check(case, **{name: ast.literal_eval(value) for name, value in arguments})
        return type(error).__name__
    except lq.MultimodalPosteriorError as error:
        if "resolution=" not in str(error) or "bounds" not in inspect.signature(check).parameters:
            raise
        check(case, resolution=infer_resolution(case.y))
        return type(error).__name__
    return ""


def run_property(check, case):
    """The outcome of one property on one case, as a row of the results."""
    start_time = time.process_time()
    outcome = "passed"
    cause = message = ""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", category=RuntimeWarning, module="lqspherical")
            cause = run_with_remedy(check, case)
    except Exception as error:
        cause = type(error).__name__
        message = re.sub(r"\s+", " ", str(error))
        is_rejection = isinstance(error, lq.UnsupportedDataError | lq.NotConverged)
        outcome = "rejected" if is_rejection or is_own_input_error(error) else "failed"
    return {
        "property": check.__name__.removeprefix("check_"),
        "table": case.name,
        "formula": case.formula,
        "rows": len(case.data),
        "seed": case.seed,
        "outcome": outcome,
        "cause": cause,
        "message": message,
        "seconds": time.process_time() - start_time,
    }


def run_case(index, case, pattern):
    checks = [check for check, interval in PROPERTIES.items() if index % interval == 0]
    return [run_property(check, case) for check in checks if re.search(pattern, check.__name__)]


def print_report(calls):
    by_property = calls.groupby("property", sort=False)
    counts = pd.crosstab(calls["property"], calls["outcome"])
    counts["slowest, s"] = by_property["seconds"].max().round(1)
    remedied = calls[(calls["outcome"] == "passed") & (calls["cause"] != "")]
    counts["passed after the remedy for ties"] = remedied.groupby("property").size()
    rejected = calls[calls["outcome"] == "rejected"]
    print(f"{calls['table'].nunique()} tables, {len(calls):,} calls\n\n{counts.to_string()}\n")
    fractions = pd.crosstab(rejected["property"], rejected["cause"]).div(by_property.size(), axis=0)
    print(f"Fraction rejected, by cause\n\n{fractions.fillna(0).round(3).to_string()}\n")
    print(calls.nlargest(5, "seconds")[["property", "table", "rows", "seconds"]].round(1))
    for call in calls[calls["outcome"] == "failed"].itertuples():
        print(f"\nFAILED {call.property} on {call.table}, {call.formula}, {call.rows} rows")
        print(f"  {call.cause}: {call.message[:300]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=300)
    parser.add_argument("--max-rows", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--only", default="", help="a pattern for the names of the properties")
    parser.add_argument("--output", type=Path, help="a CSV file for every call's outcome")
    options = parser.parse_args()

    cases = islice(generate_cases(options.seed, options.max_rows), options.tables)
    results = Parallel(options.jobs, return_as="generator")(
        delayed(run_case)(index, case, options.only) for index, case in enumerate(cases)
    )
    rows = []
    for result in results:
        rows += result
        if options.output:
            pd.DataFrame(rows).to_csv(options.output, index=False)
    calls = pd.DataFrame(rows)
    calls.loc[calls["seconds"] > TIME_LIMIT_SECONDS, ["outcome", "cause"]] = "failed", "time limit"
    print_report(calls)
    sys.exit(int((calls["outcome"] == "failed").any()))


if __name__ == "__main__":
    main()
