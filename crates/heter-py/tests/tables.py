"""Small tables for the tests, and a way to compare them."""

import numpy as np

import heter_ps


def tally(dim=2, **options):
    """A table whose rows are minus the sum of their gradients."""
    return heter_ps.Table(dim, heter_ps.SGD(lr=1), init=0.0, **options)


def ones(rows, dim=2):
    return np.ones((rows, dim), np.float32)


def contents(table):
    keys = table.keys()
    return dict(zip(keys.tolist(), table.lookup(keys).tolist(), strict=True))
