"""The package's exceptions.

An invalid argument raises a plain ``ValueError`` or ``TypeError``, which the package never
catches. Valid input for which a method has no reliable answer raises ``UnsupportedDataError``.
"""


class UnsupportedDataError(ValueError):
    """The input is valid, but this method has no reliable answer for it.

    The message names the cause and a remedy. Catch this class to try another method.
    """


class ImproperPosteriorError(UnsupportedDataError):
    """The posterior density has no finite integral, so it defines no probabilities."""


class MultimodalPosteriorError(UnsupportedDataError):
    """The posterior has separated modes, whose masses the method cannot determine."""


class InsufficientDataError(UnsupportedDataError):
    """There are too few rows, clusters or events for intervals to have their nominal coverage."""


class TiedDataError(UnsupportedDataError):
    """The response is rounded or censored, so treating it as exact would narrow the intervals."""


class LimitExceededError(UnsupportedDataError):
    """The size of the problem exceeds a documented limit."""


class NotConverged(RuntimeError):
    """A numerical method did not converge to the required accuracy."""


class TheoremError(ValueError):
    """A condition of the theorem fails, so the posterior depends on the generator g."""
