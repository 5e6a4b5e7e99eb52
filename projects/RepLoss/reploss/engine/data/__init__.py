"""From a data set's files to a model's inputs."""

from reploss.engine.data.mapper import CrowdMapper
from reploss.engine.data.registration import register_datasets

__all__ = ["CrowdMapper", "register_datasets"]
