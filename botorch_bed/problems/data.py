"""Real measurements to try an analysis on."""

from importlib.resources import files

import pandas as pd


def theophylline_data() -> pd.DataFrame:
    """Eleven concentrations of theophylline from each of twelve subjects, after one oral dose.

    The columns are `Subject`, `Wt` in kg, `Dose` in mg/kg, `Time` in hours and `conc` in mg/l. The
    data come from a study by Robert Upton, published by Boeckmann, Sheiner and Beal in the NONMEM
    Users Guide, Part V (1994). They are R's `Theoph`.
    """
    with files(__package__).joinpath("theophylline.csv").open() as file:
        return pd.read_csv(file)
