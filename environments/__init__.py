"""Simulated systems to experiment on, and their hosting. Nothing here imports torch, or Ray before it is used."""

from biols.environments.base import Block, Environment
from biols.environments.checker import check_environment
from biols.environments.factory import make_environment
from biols.environments.hosting import Host, host
from biols.environments.settings import EnvironmentSettings

__all__ = ["Block", "Environment", "EnvironmentSettings", "Host", "check_environment", "host", "make_environment"]
