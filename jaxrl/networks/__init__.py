"""Flax modules: torsos, memory cores and heads, and general networks that also stand alone."""

from jaxrl.networks.activations import Layer
from jaxrl.networks.architectures import NAMES, Architecture, architecture, board_cnn
from jaxrl.networks.attention import MultiHeadAttention, TransformerEncoder
from jaxrl.networks.conv import Conv
from jaxrl.networks.cores import GRUCore, IdentityCore, LSTMCore, TransformerCore
from jaxrl.networks.decay import weight_decay_losses, weight_decay_mask
from jaxrl.networks.heads import (
    GaussianHead,
    ImplicitQuantileHead,
    PolicyHead,
    QHead,
    QuantileHead,
    ValueHead,
)
from jaxrl.networks.latent import LatentCNN, unit_range
from jaxrl.networks.layers import NoisyDense, check_rank
from jaxrl.networks.mixers import QMixer, SumMixer
from jaxrl.networks.modes import Mode, apply
from jaxrl.networks.moments import Moments
from jaxrl.networks.network import Network, Weights
from jaxrl.networks.observations import Encoder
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
from jaxrl.networks.zoo.classifiers import VGG11, VGG19, OverFeat
from jaxrl.networks.zoo.inception import InceptionV3
from jaxrl.networks.zoo.patches import extract_patches, score_patches
from jaxrl.networks.zoo.pixels import (
    ImageSoftmaxHead,
    VideoSoftmaxHead,
    pixel_cross_entropy,
    pixel_preview,
)
from jaxrl.networks.zoo.sharded import sharded_call
from jaxrl.networks.zoo.tagger import LSTMTagger, tagging_accuracy, tagging_loss
from jaxrl.networks.zoo.windows import FrameGRU, SetEncoder, WindowEncoder, WindowLSTM

__all__ = [
    "CNN",
    "MLP",
    "NAMES",
    "VGG11",
    "VGG19",
    "Architecture",
    "Conv",
    "Encoder",
    "FrameGRU",
    "GRUCore",
    "GaussianHead",
    "IdentityCore",
    "ImageSoftmaxHead",
    "ImpalaCNN",
    "ImplicitQuantileHead",
    "InceptionV3",
    "LSTMCore",
    "LSTMTagger",
    "LatentCNN",
    "Layer",
    "MinAtarCNN",
    "Mode",
    "Moments",
    "MultiHeadAttention",
    "MultiInput",
    "NatureCNN",
    "Network",
    "NoisyDense",
    "OverFeat",
    "PolicyHead",
    "QHead",
    "QMixer",
    "QuantileHead",
    "SetEncoder",
    "Stage",
    "SumMixer",
    "TransformerCore",
    "TransformerEncoder",
    "ValueHead",
    "VideoSoftmaxHead",
    "Weights",
    "WindowEncoder",
    "WindowLSTM",
    "apply",
    "architecture",
    "board_cnn",
    "check_rank",
    "default_torso",
    "extract_patches",
    "pixel_cross_entropy",
    "pixel_preview",
    "score_patches",
    "sharded_call",
    "tagging_accuracy",
    "tagging_loss",
    "unit_range",
    "weight_decay_losses",
    "weight_decay_mask",
]
