"""Maps the two source trees to their packages; the metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

CONFIGS = "projects/RepLoss/configs"

setup(
    packages=[
        *find_packages("kernels"),
        *find_packages("projects/RepLoss"),
        "reploss.configs",
        *(f"reploss.configs.{folder}" for folder in find_namespace_packages(CONFIGS)),
    ],
    package_dir={
        "reploss_kernels": "kernels/reploss_kernels",
        "reploss": "projects/RepLoss/reploss",
        "reploss.configs": CONFIGS,
    },
    package_data={"": ["*.yaml", "*.jinja", "py.typed"]},
)
