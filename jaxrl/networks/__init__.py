"""Flax modules: torsos, memory cores and heads, and general networks that also stand alone."""

from jaxrl.networks.architectures import NAMES, Architecture, architecture, board_cnn
from jaxrl.networks.conv import Conv
from jaxrl.networks.cores import GRUCore, IdentityCore, LSTMCore, TransformerCore
from jaxrl.networks.heads import (
    GaussianHead,
    ImplicitQuantileHead,
    PolicyHead,
    QHead,
    QuantileHead,
    ValueHead,
)
from jaxrl.networks.layers import NoisyDense, check_rank
from jaxrl.networks.torsos import (
    CNN,
    MLP,
    ImpalaCNN,
    MinAtarCNN,
    MultiInput,
    NatureCNN,
    Stage,
    default_torso,
)
from jaxrl.networks.windows import FrameGRU, WindowLSTM

__all__ = [
    "CNN",
    "MLP",
    "NAMES",
    "Architecture",
    "Conv",
    "FrameGRU",
    "GRUCore",
    "GaussianHead",
    "IdentityCore",
    "ImpalaCNN",
    "ImplicitQuantileHead",
    "LSTMCore",
    "MinAtarCNN",
    "MultiInput",
    "NatureCNN",
    "NoisyDense",
    "PolicyHead",
    "QHead",
    "QuantileHead",
    "Stage",
    "TransformerCore",
    "ValueHead",
    "WindowLSTM",
    "architecture",
    "board_cnn",
    "check_rank",
    "default_torso",
]
