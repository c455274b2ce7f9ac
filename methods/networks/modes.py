"""Training and evaluation modes of layers, and detection of frozen layers."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d


@contextmanager
def use_eval_mode(network: nn.Module) -> Iterator[nn.Module]:
    """Put `network` in evaluation mode, and restore each layer's mode on exit."""
    modes = {layer: layer.training for layer in network.modules()}
    try:
        yield network.eval()
    finally:
        for layer, training in modes.items():
            layer.training = training


def has_trained_statistics(layer: nn.Module) -> bool:
    """Return whether `layer` is a batch normalisation with trained running statistics."""
    if not isinstance(layer, BatchNorm) or layer.running_mean is None or layer.running_var is None:
        return False
    # Some checkpoints leave `num_batches_tracked` at zero, so the statistics themselves decide.
    return bool(layer.running_mean.any() or (layer.running_var != 1).any())


def find_frozen_layers(network: nn.Module) -> list[nn.Module]:
    """Return the layers of a new `network` that must stay in evaluation mode during training."""

    def is_frozen(layer: nn.Module) -> bool:
        weights = list(layer.parameters()) if isinstance(layer, BatchNorm) else []
        if weights and not any(tensor.requires_grad for tensor in weights):
            return True
        # Some loaders return a whole model in evaluation mode, and expect it to be trained.
        return not layer.training and (network.training or has_trained_statistics(layer))

    return list(filter(is_frozen, network.modules()))
