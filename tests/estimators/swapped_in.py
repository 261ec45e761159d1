"""A pytest plugin that runs scikit-learn's own tests on jaxreg's estimators.

It keeps the first parametrisation of each test, and writes each outcome to ``--outcomes`` as JSON.
"""

import json
from pathlib import Path

import pytest
from sklearn import linear_model

import jaxreg.sklearn
from jaxreg.sklearn.base import LinearEstimator

outcomes = {}
touched = set()  # what the running test has read from our estimators


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path)


def pytest_configure():
    for name in jaxreg.sklearn.__all__:
        setattr(linear_model, name, getattr(jaxreg.sklearn, name))

    def noting(estimator, name):
        touched.add(name)
        return object.__getattribute__(estimator, name)

    LinearEstimator.__getattribute__ = noting


def pytest_collection_modifyitems(items):
    first = {}
    for item in items:
        first.setdefault(item.originalname, item)
    items[:] = first.values()


def pytest_runtest_setup():
    touched.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" or not report.passed:
        # A test that never reaches our code says nothing about it.
        outcome = "unrelated" if report.passed and not touched else report.outcome
        outcomes[item.originalname] = outcome, str(call.excinfo.value) if call.excinfo else ""
    return report


def pytest_sessionfinish(session):
    session.config.getoption("outcomes").write_text(json.dumps(outcomes))
