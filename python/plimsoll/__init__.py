"""Runs language models on CPUs, within a plan of memory and speed.

Keyword options are the command line's flags, with _ for -: `Model("model.gguf", memory="2G", ctx=4096)`.
"""

from ._documents import Inspection, Plan, inspect, plan
from ._errors import BadModelError, DoesNotFitError, Error, FailedError, UsageError
from ._model import Message, Model, Reply, Stream
from ._native import version as _version
from ._precision import ComputeCapability, Precision, PrecisionCapabilities
from ._profiles import GenerateProfile, ModelResourceProfile, Observed, PartProfile, PhaseProfile
from ._tuner_features import TunerFeatures, TunerFeaturesBuilder, TunerHardware

__version__: str = _version()

__all__ = [
    "BadModelError",
    "ComputeCapability",
    "DoesNotFitError",
    "Error",
    "FailedError",
    "GenerateProfile",
    "Inspection",
    "Message",
    "Model",
    "ModelResourceProfile",
    "Observed",
    "PartProfile",
    "PhaseProfile",
    "Plan",
    "Precision",
    "PrecisionCapabilities",
    "Reply",
    "Stream",
    "TunerFeatures",
    "TunerFeaturesBuilder",
    "TunerHardware",
    "UsageError",
    "inspect",
    "plan",
]
