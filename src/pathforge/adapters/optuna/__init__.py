"""Optuna studies."""

from pathforge.adapters.optuna.store import RunningTrial, StudyStore, TrialRecord

__all__ = ["RunningTrial", "StudyStore", "TrialRecord"]
