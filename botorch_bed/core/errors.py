"""The errors and warnings of this library. Each message names the cause and the fix."""


class BedError(Exception):
    """Base of every error that this library raises on purpose."""


class InputError(BedError, ValueError):
    """An argument, observation or file cannot be used."""


class SimulatorError(BedError, ValueError):
    """The simulator failed or broke its contract."""


class BudgetError(InputError):
    """`max_simulations` is too small for what was asked."""


class BedWarning(UserWarning):
    """A result is valid but needs reading with care."""
