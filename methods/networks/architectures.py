"""The convolutional networks, without their heads."""

from collections import OrderedDict
from collections.abc import Callable
from copy import deepcopy

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval

from .layers import InputDropout, RandomLeakyRelu
from .modes import use_eval_mode
from .stem import FirstConvolution, FusedSequential
from .winograd import SameConvolution

FEATURE_DIM = 2048
type Layers = list[tuple[str, nn.Module]]


def build_mlse_trunk(height: int, width: int, second_stride: int) -> nn.Sequential:
    """Build Table 4 of Masoudnia et al. 2019, for inputs of `height` x `width`.

    `second_stride` is the stride of the second pooling.
    """
    # At stride 1 the table's pad of 2 is more than torch allows; 1 keeps the map's size.
    second_pool = nn.MaxPool2d(3, second_stride, padding=int(second_stride == 1))
    layers = [("dropout0", InputDropout(0.1)), *_build_convolutions(RandomLeakyRelu, second_pool)]
    inputs = _measure_output_size(layers, height, width)
    for name, size in (("fc1", inputs), ("fc2", FEATURE_DIM)):
        layers += _build_block(name, nn.Linear(size, FEATURE_DIM, bias=False), RandomLeakyRelu)
        layers.append((f"{name}_dropout", nn.Dropout(0.5)))
    return apply_he_initialisation(FusedSequential(OrderedDict(_move_pooling_first(layers))))


def build_signet_trunk() -> nn.Sequential:
    """Build the network of Hafemann et al. 2017, for inputs of 150 x 220."""
    layers = _move_pooling_first(_build_convolutions(nn.ReLU, nn.MaxPool2d(3, 2)))
    for name, size in (("fc1", 256 * 3 * 5), ("fc2", FEATURE_DIM)):
        layers += _build_block(name, nn.Linear(size, FEATURE_DIM, bias=False), nn.ReLU)
    return FusedSequential(OrderedDict(layers))


def build_siamese_trunk(height: int, width: int) -> nn.Sequential:
    """Build the network of Dey et al. 2017, with the departures listed in methods/siamese.py."""
    layers = [
        *_build_block("conv1", FirstConvolution(96), nn.ReLU),
        ("pool1", nn.MaxPool2d(3, 2)),
        *_build_block("conv2", SameConvolution(96, 256, 5), nn.ReLU),
        ("pool2", nn.MaxPool2d(3, 2)),
        ("dropout2", nn.Dropout(0.3)),
        *_build_block("conv3", SameConvolution(256, 384, 3), nn.ReLU),
        *_build_block("conv4", SameConvolution(384, 256, 3), nn.ReLU),
        ("pool3", nn.MaxPool2d(3, 2)),
        ("dropout3", nn.Dropout(0.3)),
        ("flatten", nn.Flatten()),
    ]
    layers += [
        *_build_block(
            "fc1", nn.Linear(_measure_output_size(layers, height, width), 1024, bias=False), nn.ReLU
        ),
        ("fc1_dropout", nn.Dropout(0.5)),
        ("out", out := nn.Linear(1024, 128)),
    ]
    out.weight.data /= 10  # otherwise all distances would start far beyond the margin of 1
    return FusedSequential(OrderedDict(_move_pooling_first(layers)))


def apply_he_initialisation[M: nn.Module](layers: M) -> M:
    """Reinitialise the weights of `layers` as in He et al. 2015, and return `layers`."""
    for layer in layers.children():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return layers


def _build_block(name: str, layer: nn.Module, activation: Callable[[], nn.Module]) -> Layers:
    norm = nn.BatchNorm2d if isinstance(layer, nn.Conv2d) else nn.BatchNorm1d
    channels = layer.get_parameter("weight").shape[0]
    return [(name, layer), (f"{name}_norm", norm(channels)), (f"{name}_act", activation())]


def _build_convolutions(activation: Callable[[], nn.Module], second_pool: nn.Module) -> Layers:
    return [
        *_build_block("conv1", FirstConvolution(96), activation),
        ("pool1", nn.MaxPool2d(3, 2)),
        *_build_block("conv2", SameConvolution(96, 256, 5), activation),
        ("pool2", second_pool),
        *_build_block("conv3", SameConvolution(256, 384, 3), activation),
        *_build_block("conv4", SameConvolution(384, 384, 3), activation),
        *_build_block("conv5", SameConvolution(384, 256, 3), activation),
        ("pool3", nn.MaxPool2d(3, 2)),
        ("flatten", nn.Flatten()),
    ]


def _measure_output_size(layers: Layers, height: int, width: int) -> int:
    with torch.no_grad(), use_eval_mode(nn.Sequential(OrderedDict(layers))) as probe:
        return int(probe(torch.zeros(1, 1, height, width)).shape[1])


def _move_pooling_first(layers: Layers) -> Layers:
    """Move each max pooling before its activation, which then has a quarter of the work.

    A fixed and increasing activation gives the same result. Random slopes give another only where
    a whole window is negative: it then gets one slope, and not the best of nine.
    """
    layers = list(layers)
    for index in range(1, len(layers)):
        if isinstance(layers[index][1], nn.MaxPool2d) and layers[index - 1][0].endswith("_act"):
            layers[index - 1], layers[index] = layers[index], layers[index - 1]
    return layers


def fuse_for_inference(trunk: nn.Module) -> nn.Sequential:
    """Return a frozen copy of `trunk`, with batch normalisation fused and dropout removed."""
    layers: Layers = []
    training = trunk.training
    for name, layer in trunk.eval().named_children():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            name, previous = layers.pop()
            if isinstance(previous, nn.Conv2d):
                layers.append((name, fuse_conv_bn_eval(previous, layer)))
            elif isinstance(previous, nn.Linear):
                layers.append((name, fuse_linear_bn_eval(previous, layer)))
        elif isinstance(layer, RandomLeakyRelu):
            layers.append((name, RandomLeakyRelu()))
        elif not isinstance(layer, nn.Dropout | InputDropout):
            layers.append((name, deepcopy(layer)))
    trunk.train(training)
    return FusedSequential(OrderedDict(_move_pooling_first(layers))).eval().requires_grad_(False)
