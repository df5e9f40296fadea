"""Checkpoints and metrics for training scripts.

This folder is copied into every job, so it keeps to Python 3.8 and the standard library, and
imports nothing else from `cosmic`.
"""

from cosmic.training.job import CosmicJob
from cosmic.training.wrappers import CheckpointManager, CosmicTrainer

__all__ = ["CheckpointManager", "CosmicJob", "CosmicTrainer"]
