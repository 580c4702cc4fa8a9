"""The result of ``sensitivity``: its table, and its verdict on each sign."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lqspherical.data.labels import format_labels
from lqspherical.postprocessing.posterior import render_html
from lqspherical.sensitivity.forest import draw_forest
from lqspherical.sensitivity.text import describe_missing_intervals, describe_signs, select_listed
from lqspherical.typing import Axes, AxesArray

SIGN_SYMBOLS = {1: "+", -1: "-", 0: "?"}


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """What [`sensitivity`][lqspherical.sensitivity] returns.

    Attributes
    ----------
    table
        A row for each coefficient and assumption, with the columns of a posterior's ``summary``
        and a ``note``. Where a method gave no interval, the numbers are NaN and the note says why.
    response
        The response, as it was written.
    prob
        The probability of the intervals.
    left_out
        The labels of the rows that no fit used, because they were incomplete.
    rows_to_reverse
        For each coefficient, the labels of rows whose removal reverses its least-squares sign.
    fit_signs
        For a (coefficient, assumption) with no interval: the sign of the method's estimate, or 0
        if it found conflicting fits.
    notes
        Sentences about all the fits, such as an inferred rounding step.
    """

    table: pd.DataFrame
    response: str
    prob: float
    left_out: tuple[Hashable, ...] = ()
    rows_to_reverse: Mapping[Hashable, list[Hashable]] = field(default_factory=dict, kw_only=True)
    fit_signs: Mapping[tuple[Hashable, str], int] = field(default_factory=dict, kw_only=True)
    notes: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def signs(self) -> pd.DataFrame:
        """For each coefficient, whether its sign survives.

        An interval shows a sign if it excludes zero.

        Returns
        -------
        DataFrame
            - ``sign``: ``"+"`` or ``"-"``, whichever more intervals show, and ``"?"`` on a tie.
            - ``survives``: whether no assumption fails to show it.
            - ``fails_under``: the assumptions whose intervals do not show it, those that found
              conflicting fits, and MM regression if it has only an estimate, of the other sign.
            - ``refused``: the assumptions that gave no interval.
            - ``reverses_under``: those whose intervals show the opposite sign; on a tie, any sign.
            - ``rows_to_reverse``: the labels of the fewest rows found whose removal reverses the
              sign of the least-squares estimate. It is ``None`` if the search found none among
              half of the rows, or if the response is censored.
        """
        rows = {}
        for name in self.table.index.unique("coef"):
            part = self.table.xs(name)
            has_interval = part["lower"].notna()
            shown = (part["lower"] > 0).astype(int) - (part["upper"] < 0).astype(int)
            sign = int(np.sign(shown.sum()))
            fit_signs = [self.fit_signs.get((name, label), sign) for label in part.index]
            fails = has_interval & ((shown != sign) | (sign == 0))
            fails |= np.not_equal(fit_signs, sign)
            rows[name] = {
                "sign": SIGN_SYMBOLS[sign],
                "survives": bool(has_interval.any() and not fails.any()),
                "fails_under": list(part.index[fails]),
                "refused": list(part.index[~has_interval]),
                "reverses_under": list(part.index[(shown != 0) & (shown != sign)]),
                "rows_to_reverse": self.rows_to_reverse.get(name),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("coef")

    def plot(
        self,
        coef: Hashable | Sequence[Hashable] | None = None,
        *,
        ax: Axes | AxesArray | None = None,
    ) -> AxesArray:
        """A forest plot, with a panel for each coefficient.

        An open dot's interval includes zero, and a diamond's has the opposite sign to the others.

        Parameters
        ----------
        coef
            The name of a coefficient, or a list of them. By default, those that the printed result
            describes one by one, except the intercept.
        ax
            One axes for each coefficient; by default, new ones.

        Returns
        -------
        ndarray
            The axes.
        """
        known = list(self.table.index.unique("coef"))
        if coef is None:
            others = [name for name in known if name != "Intercept"]
            names = [name for name in select_listed(known) if name in others] or others or known
        elif isinstance(coef, Iterable) and not isinstance(coef, str):
            names = list(coef)
        else:
            names = [coef]
        if not names or not set(names) <= set(known):
            raise ValueError(f"coef must be among {format_labels(known)}, not {coef!r}.")
        caption = f"{self.response}: medians and {100 * self.prob:g}% intervals"
        return draw_forest(self.table, self.signs.loc[names], caption, ax)

    def _describe(self) -> list[str]:
        lines = describe_signs(self.table, self.signs, self.fit_signs)
        lines += self.notes
        if self.left_out:
            lines.append(f"Incomplete rows were left out: {format_labels(self.left_out)}.")
        return lines + describe_missing_intervals(self.table)

    @property
    def _title(self) -> str:
        return f"Sensitivity of {self.response}, by {100 * self.prob:g}% intervals"

    def __repr__(self) -> str:
        return "\n".join([self._title, *self._describe()])

    def _repr_html_(self) -> str:
        shown = self.table[["median", "lower", "upper", "p_positive", "note"]]
        # A reason that concerns every coefficient is in the text below the table, once.
        has_interval = shown["lower"].notna().groupby(level="assumption").transform("any")
        shown = shown[has_interval]
        return render_html(self._title, shown, self._describe())
