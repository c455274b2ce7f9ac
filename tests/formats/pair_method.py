"""The method of the frozen model `model-3-pair`."""

from torch import nn

from bench.methods.networks import PairMethod


class TwoChannels(PairMethod):
    def pair_network(self):
        layers = [nn.Conv2d(2, 8, 5, 2, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2)]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 1))
