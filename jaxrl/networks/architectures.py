"""Named networks, for `--network NAME`. The agent adds the head that its algorithm needs."""

import math
from dataclasses import dataclass, replace

import flax.linen as nn

from jaxrl.errors import UsageError, unknown
from jaxrl.networks.torsos import CNN, MLP, ImpalaCNN, MinAtarCNN, NatureCNN, Stage
from jaxrl.networks.zoo.classifiers import VGG11, VGG19, Classifier, OverFeat
from jaxrl.networks.zoo.inception import InceptionV3
from jaxrl.networks.zoo.windows import FrameGRU, SetEncoder, WindowEncoder, WindowLSTM


@dataclass(frozen=True)
class Architecture:
    """A network, less its output layer.

    Attributes:
        torso: Observations to features.
        head_hidden: The widths of the head's hidden layers.
        shared_torso: One torso serves both the policy and the value head.
    """

    torso: nn.Module
    head_hidden: tuple[int, ...] = ()
    shared_torso: bool = False

    @property
    def takes_layer_norm(self) -> bool:
        """Whether the torso can normalise its hidden layers."""
        return isinstance(self.torso, MLP | CNN)


def board_cnn(n_layers: int = 2, width: int = 64) -> CNN:
    """Two pooled 5x5 convolutions, 1024 units, then `n_layers` layers that halve from `width`.

    Example:
        >>> agent = jaxrl.agents.a2c(env.spec, torso=board_cnn(n_layers=2, width=64))
    """
    stages = (Stage(32, 5, padding="SAME", pool=2), Stage(64, 5, padding="SAME", pool=2))
    return CNN(stages, (1024, *(max(width >> layer, 1) for layer in range(n_layers))))


_ARCHITECTURES = {
    "minatar": Architecture(MinAtarCNN()),
    "nature": Architecture(NatureCNN(), shared_torso=True),
    "impala": Architecture(ImpalaCNN(), shared_torso=True),
    "cnn-critic": Architecture(NatureCNN()),
    "cnn-dqn": Architecture(NatureCNN()),
    "cnn-qrdqn": Architecture(NatureCNN()),
    "cnn-iqn": Architecture(NatureCNN(hidden=(128,)), head_hidden=(512, 256)),
    "cnn-policy-large": Architecture(NatureCNN(), shared_torso=True),
    "cnn-policy-small": Architecture(
        CNN((Stage(16, 8, 4), Stage(32, 4, 2)), hidden=(256,)), shared_torso=True
    ),
    "mlp-iqn": Architecture(MLP((128,), "selu"), head_hidden=(512, 128)),
    "mlp-qrdqn": Architecture(MLP((256, 256))),
    "mlp-actor": Architecture(MLP((256, 256, 256))),
    "mlp-critic": Architecture(MLP((256, 256, 256))),
    "small-mlp-value": Architecture(MLP((128, 128, 128))),
    "frame-gru-actor": Architecture(FrameGRU()),
    "frame-gru-critic": Architecture(FrameGRU()),
    "board-policy": Architecture(board_cnn()),
    "board-lines": Architecture(CNN((Stage(96, 4),), hidden=(96,))),
    "dropout-mlp": Architecture(MLP((100, 100), dropout=0.25)),
    "window-lstm-q": Architecture(WindowLSTM()),
    "set-encoder": Architecture(SetEncoder()),
    "window-encoder": Architecture(WindowEncoder()),
    # Cut before the classifier, whose unpadded kernel would need images of over 220 pixels.
    "vgg11": Architecture(VGG11(final_endpoint="pool5"), (256,), shared_torso=True),
    "vgg19": Architecture(VGG19(final_endpoint="pool5"), (256,), shared_torso=True),
    "overfeat": Architecture(OverFeat(final_endpoint="pool5"), (256,), shared_torso=True),
    "inception-v3": Architecture(InceptionV3(final_endpoint="PreLogits"), shared_torso=True),
}
NAMES = tuple(_ARCHITECTURES)


def architecture(name: str) -> Architecture:
    """The architecture of that name, one of `NAMES`; case and underscores do not matter.

    An image classifier's name may end in a width multiplier, as in "vgg11:0.125".

    Example:
        >>> torso = architecture("nature").torso
    """
    key, colon, multiplier = name.strip().lower().partition(":")
    key = key.replace("_", "-")
    if key not in _ARCHITECTURES:
        raise unknown("network", key, NAMES)
    found = _ARCHITECTURES[key]
    if not colon:
        return found
    if not isinstance(found.torso, Classifier):
        raise UsageError(f"network {key!r} takes no width multiplier; drop ':{multiplier}'")
    try:
        width = float(multiplier)
    except ValueError:
        width = math.nan
    if not 0 < width < math.inf:
        raise UsageError(f"the width in {name!r} must be a number above 0, as in '{key}:0.25'")
    return replace(found, torso=found.torso.clone(width=width))
