"""The list of packages. All else is in pyproject.toml, whose own search cannot add the folder `datasets`."""

from setuptools import find_packages, setup

SOURCE_ROOTS = ("pipeline", "kernels", "flows")

found = [package for root in SOURCE_ROOTS for package in find_packages(root)]
setup(packages=[*found, "tunery.datasets"])
